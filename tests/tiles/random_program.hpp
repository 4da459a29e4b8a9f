// Generates random tile programs. Each piece of one has two meanings: in the tile language, and in plain C++.
//
// All values are integers, and those that pass through a float are small, so the two must agree exactly whatever the
// order of the sums.
#pragma once

#include <algorithm>
#include <deque>
#include <string>

#include "tiles/matrix.hpp"

namespace testing::random_program {

using tiles::Tile;
using Integers = Matrix<i32>;

/// The first four tensors are inputs, and hold small numbers. The last two are written too.
enum TensorId : u32 { of_f16, of_f32, of_i8, of_i32, out_i32, out_f16, tensor_count };

struct OnDevice {
  Tensor<const f16> halves;
  Tensor<const f32> floats;
  Tensor<const i8> bytes;
  Tensor<const i32> words;
  Tensor<i32> out_words;
  Tensor<f16> out_halves;
  Var<i32> three;  ///< a number that the lowering cannot know
  std::deque<Tile<i32>> variables = {};
  std::deque<Var<i32>> counters = {};
};

/// One cube.
struct OnHost {
  enum class Jump { none, breaks, continues };

  u32 cube;
  std::vector<Integers*> tensors;
  std::vector<Integers> variables = {};
  std::vector<i32> counters = {};
  Jump jump = Jump::none;
};

template <class Recorded, class Computed>
struct Piece {
  std::string text;
  std::function<Recorded(OnDevice&)> record;
  std::function<Computed(OnHost&)> compute;
};
template <class T>
using TileOf = Piece<Tile<T>, Integers>;
using Expression = TileOf<i32>;
using Number = Piece<Var<i32>, i32>;
using Statement = Piece<void, void>;

inline i32 wrap(i64 x) { return static_cast<i32>(x); }

class Generator {
 public:
  Generator(u64 seed, u32 max_elements) : random_(seed), max_elements_(max_elements), is_mixed_(below(5) == 0) {}

  u32 below(u32 count) { return static_cast<u32>(random_() % count); }
  bool has_unit_level_code() const { return is_mixed_; }

  Statement program() { return block(3, 2); }

 private:
  // Shapes and scalars.

  u32 extent() { return below(3) == 0 ? 1U << below(4) : 16U << below(4); }

  Shape shape() {
    if (!variables_.empty() && below(2) == 0) return variables_[below(variables_.size())];
    const Shape made{extent(), extent()};
    return made.rows * made.columns <= max_elements_ ? made : shape();
  }

  /// A length of k for a product of this shape.
  u32 depth(Shape product) {
    const u32 made = std::min(extent(), 64U);
    return made * std::max(product.rows, product.columns) <= max_elements_ ? made : 1;
  }

  static Number constant(i32 x) {
    return {std::to_string(x), [=](OnDevice&) { return Var<i32>(x); }, [=](OnHost&) { return x; }};
  }

  Number coordinate() {
    const i32 offset = 16 * (static_cast<i32>(below(4)) - 1);
    if (loops_ > 0 && below(2) == 0) {
      const u32 loop = below(3) == 0 ? below(loops_) : loops_ - 1;
      return {"counter" + std::to_string(loop) + " * 16 + " + std::to_string(offset),
              [=](OnDevice& on) { return Var<i32>(on.counters[loop] * 16 + offset); },
              [=](OnHost& on) { return on.counters[loop] * 16 + offset; }};
    }
    if (below(8) == 0) return {"three", [](OnDevice& on) { return on.three; }, [](OnHost&) { return 3; }};
    return constant(below(2) == 0 ? 0 : offset);
  }

  Piece<Var<bool>, bool> condition() {
    if (below(8) == 0) {
      const Expression tile = expression(shape(), 1);
      return {"even(tile_sum(" + tile.text + "))",
              [=](OnDevice& on) { return Var<bool>(tile_sum(tile.record(on)) % 2 == 0); },
              [=](OnHost& on) {
                return std::ranges::count_if(tile.compute(on).values, [](i32 x) { return x % 2 != 0; }) % 2 == 0;
              }};
    }
    const Number x = coordinate();
    return {"even(" + x.text + " / 16 + cube)",
            [=](OnDevice& on) { return Var<bool>((x.record(on) / 16 + cast<i32>(cube_pos())) % 2 == 0); },
            [=](OnHost& on) { return (x.compute(on) / 16 + static_cast<i32>(on.cube)) % 2 == 0; }};
  }

  // Expressions.

  template <class T>
  static const Tensor<const T>& tensor(const OnDevice& on, TensorId id) {
    if constexpr (std::same_as<T, f16>) return id == of_f16 ? on.halves : on.out_halves;
    if constexpr (std::same_as<T, f32>) return on.floats;
    if constexpr (std::same_as<T, i8>) return on.bytes;
    if constexpr (std::same_as<T, i32>) return id == of_i32 ? on.words : on.out_words;
  }

  template <class T>
  TileOf<T> load(Shape shape, TensorId id) {
    if (below(4) == 0) return transposed(load<T>(shape.transposed(), id));
    const Number top = coordinate(), left = coordinate();
    const i32 fill = below(8) == 0 ? 2 : 0;
    const bool is_unsigned = top.text == "0";
    return {"load(" + std::to_string(id) + ", " + top.text + ", " + left.text + ", " + text(shape) + ")",
            [=](OnDevice& on) {
              const Var<i32> row = top.record(on), column = left.record(on);
              return is_unsigned
                         ? tiles::load(tensor<T>(on, id), {cube_pos(), cast<u32>(row), column},
                                       {shape.rows, shape.columns}, fill)
                         : tiles::load(tensor<T>(on, id), {cube_pos(), row, column}, {shape.rows, shape.columns}, fill);
            },
            [=](OnHost& on) {
              const i64 row = top.compute(on), column = left.compute(on);
              return Integers(shape, [&](u32 i, u32 j) {
                const i32* const found = on.tensors[id]->find(row + i, column + j);
                return found != nullptr ? *found : fill;
              });
            }};
  }

  template <class T>
  static TileOf<T> transposed(const TileOf<T>& x) {
    return {"transpose(" + x.text + ")", [=](OnDevice& on) { return transpose(x.record(on)); },
            [=](OnHost& on) {
              const Integers given = x.compute(on);
              return Integers(given.shape.transposed(), [&](u32 i, u32 j) { return given(j, i); });
            }};
  }

  template <class T>
  static Expression as_integers(const TileOf<T>& x) {
    return {x.text, [=](OnDevice& on) { return cast<i32>(x.record(on)); }, x.compute};
  }

  /// A tile of numbers from -2 to 2.
  template <class T>
  TileOf<T> small(Shape shape, u32 depth) {
    if (below(5) == 0) return transposed(small<T>(shape.transposed(), depth));
    if constexpr (concepts::OneOf<T, f16, f32, i8>) {
      if (below(3) != 0) return load<T>(shape, std::same_as<T, f16> ? of_f16 : std::same_as<T, f32> ? of_f32 : of_i8);
    }
    const Expression x = expression(shape, depth);
    return {std::string(element_name<T>()) + "(" + x.text + " % 3)",
            [=](OnDevice& on) { return cast<T>(x.record(on) % 3); },
            [=](OnHost& on) {
              const Integers given = x.compute(on);
              return Integers(shape, [&](u32 i, u32 j) { return given(i, j) % 3; });
            }};
  }

  Expression leaf(Shape shape) {
    for (u32 tries = 0; tries < variables_.size() && below(4) != 0; ++tries) {
      const u32 index = below(variables_.size());
      Expression variable{"v" + std::to_string(index), [=](OnDevice& on) { return on.variables[index]; },
                          [=](OnHost& on) { return on.variables[index]; }};
      if (variables_[index] == shape && below(4) != 0) return variable;
      if (variables_[index] == shape.transposed()) return transposed(variable);
    }
    switch (below(7)) {
      case 0: return as_integers(load<f16>(shape, below(2) == 0 ? of_f16 : out_f16));
      case 1: return as_integers(load<f32>(shape, of_f32));
      case 2: return as_integers(load<i8>(shape, of_i8));
      case 3: return load<i32>(shape, out_i32);
      case 4: return load<i32>(shape, of_i32);
      default:
        return {"indices(" + text(shape) + ")",
                [=](OnDevice& on) {
                  return cast<i32>(tiles::row_indices(shape.rows) * 5 + tiles::column_indices(shape.columns)) -
                         on.three;
                },
                [=](OnHost&) { return Integers(shape, [](u32 i, u32 j) { return static_cast<i32>(5 * i + j) - 3; }); }};
    }
  }

  Expression binary(Shape shape, u32 depth) {
    const u32 kind = below(3);
    const Expression a = expression(shape, depth);
    const Expression b = expression({below(3) == 0 ? 1 : shape.rows, below(3) == 0 ? 1 : shape.columns}, depth);
    return {"op" + std::to_string(kind) + "(" + a.text + ", " + b.text + ")",
            [=](OnDevice& on) {
              const Tile<i32> x = a.record(on), y = b.record(on);
              return kind == 0 ? x + y : kind == 1 ? y * 3 - x : select(x < y, x * y, x ^ y);
            },
            [=](OnHost& on) {
              const Integers x = a.compute(on), y = b.compute(on);
              return Integers(shape, [&](u32 i, u32 j) {
                const i64 p = x(i, j), q = y(i, j);
                return wrap(kind == 0 ? p + q : kind == 1 ? q * 3 - p : p < q ? p * q : p ^ q);
              });
            }};
  }

  /// Along the rows. The last function is commutative for a reduction, and only associative for a scan.
  Expression combined(Shape shape, u32 depth, bool is_scan) {
    const u32 kind = below(3), length = is_scan ? shape.columns : std::min(extent(), max_elements_ / shape.rows);
    const bool is_turned = below(2) == 0;
    const Expression x =
        is_turned ? transposed(expression({length, shape.rows}, depth)) : expression({shape.rows, length}, depth);
    const auto record = [=](OnDevice& on) {
      const auto combine = [&](const auto& a, const auto& b) -> Var<i32> {
        if (kind == 2) return is_scan ? Var<i32>(select(b % 3 == 0, b, a)) : Var<i32>(a * b + a + b);
        return kind == 0 ? Var<i32>(a + b) : Var<i32>(max(a, b));
      };
      const Tile<i32> given = x.record(on);
      if (!is_turned) return is_scan ? row_scan(given, combine) : row_reduce(given, combine);
      return transpose(is_scan ? column_scan(transpose(given), combine) : column_reduce(transpose(given), combine));
    };
    const auto compute = [=](OnHost& on) {
      Integers scanned = x.compute(on);
      for (std::size_t i = 0; i < scanned.values.size(); ++i) {
        if (i % length == 0) continue;
        const i64 a = scanned.values[i - 1], b = scanned.values[i];
        scanned.values[i] = wrap(kind == 0    ? a + b
                                 : kind == 1  ? std::max(a, b)
                                 : !is_scan   ? a * b + a + b
                                 : b % 3 == 0 ? b
                                              : a);
      }
      return is_scan ? scanned : Integers(shape, [&](u32 i, u32) { return scanned(i, length - 1); });
    };
    return {(is_scan ? "scan" : "reduce") + std::to_string(kind) + "(" + x.text + ")", record, compute};
  }

  static Integers product(const Integers& a, const Integers& b, const Integers& sum) {
    return {sum.shape, [&](u32 i, u32 j) {
              i32 total = sum(i, j);
              for (u32 k = 0; k < a.shape.columns; ++k) total += a(i, k) * b(k, j);
              return total;
            }};
  }

  /// One dot, or a loop of them that may also rescale its accumulator.
  template <class T>
  Expression dots(Shape shape, u32 levels) {
    using Sum = tiles::sum_t<T>;
    const u32 k = depth(shape), stages = below(2) * below(4), kind = below(4);
    const i32 iterations = below(3) == 0 ? -1 : static_cast<i32>(below(6));
    const auto precision = below(2) == 0 ? tiles::Precision::tf32 : tiles::Precision::full;
    const TileOf<Sum> initial = small<Sum>(shape, levels);
    const bool is_a_invariant = below(4) == 0;
    loops_ += !is_a_invariant;
    const TileOf<T> a = small<T>({shape.rows, k}, levels);
    loops_ += is_a_invariant;
    const TileOf<T> b = small<T>({k, shape.columns}, levels);
    --loops_;
    const auto record = [=](OnDevice& on) {
      Tile<Sum> sum = kind == 0 ? Tile<Sum>(shape.rows, shape.columns) : initial.record(on);
      const Tile<T> invariant = is_a_invariant ? a.record(on) : Tile<T>(1, 1);
      const auto step = [&](const Var<i32>& counter) {
        on.counters.push_back(counter);
        const Tile<T> left = is_a_invariant ? invariant : a.record(on), right = b.record(on);
        sum = kind == 1 ? sum + dot(left, right, precision) : dot(left, right, kind == 2 ? -sum : sum, precision);
        on.counters.pop_back();
      };
      const auto counted = range<i32>(on.three - 3 + std::max(iterations, 0));
      if (iterations < 0) step(1);
      for (auto counter : stages == 0 ? counted : counted.stages(stages)) {
        if (iterations >= 0) step(counter);
      }
      return cast<i32>(sum);
    };
    const auto compute = [=](OnHost& on) {
      Integers sum = kind == 0 ? Integers(shape, [](u32, u32) { return 0; }) : initial.compute(on);
      for (i32 counter = 0; counter < std::abs(iterations); ++counter) {
        const Integers invariant = is_a_invariant ? a.compute(on) : sum;
        on.counters.push_back(iterations < 0 ? 1 : counter);
        for (i32& x : sum.values) x = kind == 2 ? -x : x;
        sum = product(is_a_invariant ? invariant : a.compute(on), b.compute(on), sum);
        on.counters.pop_back();
      }
      return sum;
    };
    return {"dots" + std::to_string(kind) + "<" + element_name<T>() + ">(" + a.text + ", " + b.text + ", " +
                initial.text + ")",
            record, compute};
  }

  Expression gathered(Shape shape, u32 depth) {
    const Expression rows = expression({shape.rows, 1}, depth), columns = expression(shape, depth);
    return {"gather(" + rows.text + ", " + columns.text + ")",
            [=](OnDevice& on) {
              const Tile<i32> i = rows.record(on) & 15, j = columns.record(on) & 15;
              return map([&](auto row, auto column) { return on.out_words(cube_pos(), row, column); }, i, j);
            },
            [=](OnHost& on) {
              const Integers i = rows.compute(on), j = columns.compute(on);
              return Integers(shape, [&](u32 y, u32 x) { return (*on.tensors[out_i32])(i(y, x) & 15, j(y, x) & 15); });
            }};
  }

  Expression expression(Shape shape, u32 depth) {
    if (depth-- == 0) return leaf(shape);
    if (shape.columns == 1 && below(2) == 0) return combined(shape, depth, false);
    if (shape.rows == 1 && below(2) == 0) return transposed(combined(shape.transposed(), depth, false));
    switch (below(16)) {
      case 0: return transposed(expression(shape.transposed(), depth));
      case 1: return combined(shape, depth, true);
      case 2: return gathered(shape, depth);
      case 3:
      case 4:
      case 5: return dots<f16>(shape, depth);
      case 6: return dots<f32>(shape, depth);
      case 7: return dots<i8>(shape, depth);
      case 8: return below(2) == 0 ? dots<e4m3>(shape, depth) : dots<f64>(shape, depth);
      case 9: return leaf(shape);
      default: return binary(shape, depth);
    }
  }

  // Statements.

  /// Kind 0 stores integers, 1 stores halves, and 2 adds atomically.
  Statement store(Shape shape, u32 kind) {
    const Expression x = expression(shape, 2);
    const Number top = coordinate(), left = coordinate();
    return {"store" + std::to_string(kind) + "(" + top.text + ", " + left.text + ", " + x.text + ")\n",
            [=](OnDevice& on) {
              const Var<i32> row = top.record(on), column = left.record(on);
              const Tile<i32> tile = x.record(on);
              if (kind == 0) tiles::store(on.out_words, {cube_pos(), row, column}, tile);
              if (kind == 1) tiles::store(on.out_halves, {cube_pos(), row, column}, cast<f16>(tile % 1000));
              if (kind == 2) atomic_add(on.out_words, {cube_pos(), row, column}, tile);
            },
            [=](OnHost& on) {
              const i64 row = top.compute(on), column = left.compute(on);
              const Integers tile = x.compute(on);
              for (u32 i = 0; i < tile.values.size(); ++i) {
                i32* const to = on.tensors[kind == 1 ? out_f16 : out_i32]->find(row + i / shape.columns,
                                                                                column + i % shape.columns);
                if (to != nullptr)
                  *to = kind == 1 ? tile.values[i] % 1000 : wrap(i64{kind == 2 ? *to : 0} + tile.values[i]);
              }
            }};
  }

  Statement declare() {
    const Shape own = shape();
    const Expression x = expression(own, 2);
    variables_.push_back(own);
    return {"v" + std::to_string(variables_.size() - 1) + " := " + x.text + "\n",
            [=](OnDevice& on) { on.variables.push_back(x.record(on)); },
            [=](OnHost& on) { on.variables.push_back(x.compute(on)); }};
  }

  /// Another variable of the same shape gets the old value, so that a loop may carry the two around a cycle.
  Statement assign() {
    const u32 index = below(variables_.size()), other = below(variables_.size());
    const bool rotates = variables_[index] == variables_[other];
    const Expression x = expression(variables_[index], below(3));
    const auto run = [=](auto& variables, const auto& value) {
      if (rotates) variables[other] = variables[index];
      variables[index] = value;
    };
    return {(rotates ? "v" + std::to_string(other) + " = " : "") + "v" + std::to_string(index) + " = " + x.text + "\n",
            [=](OnDevice& on) { run(on.variables, x.record(on)); },
            [=](OnHost& on) { run(on.variables, x.compute(on)); }};
  }

  /// The first unit changes an element that tiles may have stored, and may load next.
  static Statement unit_level() {
    return {"unit 0: out(1, 2) += out(9, 5)\n",
            [](OnDevice& on) {
              if_(unit_pos() == 0, [&] { on.out_words(cube_pos(), 1, 2) += on.out_words(cube_pos(), 9, 5); });
            },
            [](OnHost& on) {
              Integers& out = *on.tensors[out_i32];
              *out.find(1, 2) = wrap(i64{out(1, 2)} + out(9, 5));
            }};
  }

  Statement branch(u32 depth) {
    const auto test = condition();
    const Statement then = block(1, depth), otherwise = block(below(2), depth);
    return {"if " + test.text + then.text + "else" + otherwise.text,
            [=](OnDevice& on) { if_(test.record(on), [&] { then.record(on); }).else_([&] { otherwise.record(on); }); },
            [=](OnHost& on) { (test.compute(on) ? then : otherwise).compute(on); }};
  }

  Statement loop(u32 depth) {
    const i32 iterations = static_cast<i32>(below(4));
    const u32 stages = below(3) + 1;
    ++loops_;
    const Statement body = block(2, depth);
    --loops_;
    return {"for " + std::to_string(iterations) + body.text,
            [=](OnDevice& on) {
              for (auto counter : range<i32>(on.three - 3 + iterations).stages(stages)) {
                on.counters.emplace_back(counter);
                body.record(on);
                on.counters.pop_back();
              }
            },
            [=](OnHost& on) {
              for (i32 counter = 0; counter < iterations; ++counter) {
                on.counters.push_back(counter);
                body.compute(on);
                on.counters.pop_back();
                if (std::exchange(on.jump, OnHost::Jump::none) == OnHost::Jump::breaks) break;
              }
            }};
  }

  Statement jump() {
    const auto test = condition();
    const bool breaks = below(2) == 0;
    return {(breaks ? "break if " : "continue if ") + test.text + "\n",
            [=](OnDevice& on) { breaks ? break_if(test.record(on)) : continue_if(test.record(on)); },
            [=](OnHost& on) {
              if (test.compute(on)) on.jump = breaks ? OnHost::Jump::breaks : OnHost::Jump::continues;
            }};
  }

  Statement statement(u32 depth) {
    const u32 kind = below(10);
    if (variables_.empty() || kind == 0) return declare();
    if (kind <= 2 && depth > 0) return loop(depth - 1);
    if (kind == 3 && depth > 0) return branch(depth - 1);
    if (kind == 4 && loops_ > 0) return jump();
    if (kind == 5 && is_mixed_) return unit_level();
    if (kind != 6) return assign();
    const Shape stored = shape();
    return store(stored, below(3));
  }

  /// Its variables are added to the output when it ends.
  Statement block(u32 count, u32 depth) {
    const std::size_t outer = variables_.size();
    std::vector<Statement> statements;
    std::string text = " {\n";
    for (u32 left = count + below(count + 1); left > 0; --left) text += statements.emplace_back(statement(depth)).text;
    variables_.resize(outer);
    return {text + "}\n",
            [=](OnDevice& on) {
              for (const Statement& each : statements) each.record(on);
              for (; on.variables.size() > outer; on.variables.pop_back())
                atomic_add(on.out_words, {cube_pos(), 0, 0}, on.variables.back());
            },
            [=](OnHost& on) {
              for (const Statement& each : statements) {
                if (on.jump == OnHost::Jump::none) each.compute(on);
              }
              for (; on.variables.size() > outer; on.variables.pop_back()) {
                const Integers& tile = on.variables.back();
                for (u32 i = 0; i < tile.values.size() && on.jump == OnHost::Jump::none; ++i) {
                  if (i32* const to = on.tensors[out_i32]->find(i / tile.shape.columns, i % tile.shape.columns))
                    *to = wrap(i64{*to} + tile.values[i]);
                }
              }
            }};
  }

  static std::string text(Shape shape) { return std::to_string(shape.rows) + "x" + std::to_string(shape.columns); }

  std::mt19937_64 random_;
  u32 max_elements_;
  bool is_mixed_;
  std::vector<Shape> variables_;
  u32 loops_ = 0;
};

}  // namespace testing::random_program
