// Opens, closes and reuses the streams of one device, and numbers their work. All of this is under the device's lock.
#pragma once

#include <algorithm>
#include <cube/runtime/failures/unthrown.hpp>
#include <cube/runtime/streams/ordering.hpp>
#include <memory>
#include <vector>

namespace cube::detail {

class StreamSet {
 public:
  StreamSet(DeviceCore& device, Backend& backend) : device_(device), backend_(backend) { default_ = &open(); }

  auto begin() const { return streams_.begin(); }
  auto end() const { return streams_.end(); }

  StreamCore& default_stream() const { return *default_; }
  /// A stream that foreign code never sees. It represents the copies that other GPUs make to and from this one.
  StreamCore& private_stream() {
    if (private_ == nullptr) private_ = &open();
    return *private_;
  }
  /// A stream for cube's own work, which a foreign capture must not hold up.
  StreamCore& uncaptured_stream() { return default_->is_captured() ? private_stream() : *default_; }

  StreamCore& open(bool is_foreign = false, void* foreign_handle = nullptr) {
    StreamCore& stream = find_unused();
    stream.handle = is_foreign ? foreign_handle : backend_.open_stream();
    stream.id = is_foreign ? id_of_foreign(foreign_handle) : next_id_++;
    stream.is_foreign = is_foreign;
    stream.is_open = true;
    if (is_foreign) expose(stream, Exposure::permanent);
    if (stream.report_log != 0 || backend_.report_log_bytes() == 0) return stream;
    try {
      add_work(stream);
      stream.report_log = report_logs.emplace_back(backend_.allocate(stream.handle, backend_.report_log_bytes(), true));
    } catch (const Error&) {
      close(stream);
      throw;
    }
    return stream;
  }

  void close(StreamCore& stream) noexcept {
    backend_.try_cleanup([&] {
      if (!stream.is_foreign && !stream.is_captured()) add_work(stream);  // Foreign code may have queued some on it.
      if (!stream.is_idle()) stream.mark_latest();
    });
    if (!stream.is_foreign) backend_.close_stream(stream.handle);
    stream.is_open = false;
    stream.exposure = Exposure::none;
  }

  /// Notes that foreign code gets the stream's native handle.
  void expose(StreamCore& stream, Exposure exposure) {
    if (!backend_.is_gpu()) return;
    backend_.is_shared = true;
    stream.exposure = std::max(stream.exposure, exposure);
  }

  /// Gives serial numbers to the stream's next `count` pieces of work, and returns the number before the first.
  u64 add_work(StreamCore& stream, u64 count = 1) {
    stream.refuse_if_captured();
    stream.latest = latest_serial_ += count;
    return latest_serial_ - count;
  }
  u64 latest_serial() const { return latest_serial_; }

  /// The addresses of the report logs of all streams and graphs.
  std::vector<u64> report_logs;

 private:
  /// A closed stream is reused only once it is idle, so that its new owner does not queue behind the old one's work.
  StreamCore& find_unused() {
    for (const auto& stream : streams_) {
      if (stream->is_open) continue;
      stream->poll();
      if (stream->is_idle()) return *stream;
    }
    StreamCore& stream = *streams_.emplace_back(std::make_unique<StreamCore>(device_, backend_));
    stream.index = static_cast<u32>(streams_.size() - 1);
    return stream;
  }

  u64 id_of_foreign(void* handle) const {
    for (const auto& stream : streams_) {
      if (stream->is_open && handle != nullptr && stream->handle == handle) return stream->id;
    }
    return ~address_of(handle);
  }

  DeviceCore& device_;
  Backend& backend_;
  std::vector<std::unique_ptr<StreamCore>> streams_;
  StreamCore* default_ = nullptr;
  StreamCore* private_ = nullptr;
  u64 latest_serial_ = 0;
  u64 next_id_ = UnthrownFailures::first_stream_id;
};

}  // namespace cube::detail
