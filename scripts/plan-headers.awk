# Turns the make rules that `-M` prints for some headers into a ninja file that compiles each of them alone.
#
# Most of the time would go to the same few includes. So a header that many others include is precompiled, the largest
# first. Another header starts from it only if it includes it anyway, so a missing include still shows.
#
# The variable `compile` is clang++ with its flags, and `folder` takes the outputs.

{ rule = rule $0 }
sub(/\\$/, "", rule) { next }
{
  count = split(rule, words)
  size[headers[++total] = words[2]] = count
  if (count > largest) largest = count
  for (i = 3; i <= count; ++i) includes[words[2], words[i]]
  rule = ""
}

function can_start_from(header, base) { return !(header in is_planned) && (header, base) in includes }

function precompile_if_common(base, output, i, users) {
  for (i = 1; i <= total; ++i) users += can_start_from(headers[i], base)
  if (users < 9) return
  print "build " output ": precompile " base
  is_planned[base]
  for (i = 1; i <= total; ++i) {
    if (can_start_from(headers[i], base)) plan_check(i, output)
  }
}

function plan_check(i, precompiled) {
  printf "build $builddir/%d: check %s", i, headers[i]
  print precompiled == "" ? "" : " | " precompiled "\n  start = -include-pch " precompiled
  is_planned[headers[i]]
}

END {
  print "builddir = " folder
  print "rule precompile\n  command = " compile " -include $in -xc++-header /dev/null -fpch-instantiate-templates -o $out"
  print "rule check\n  command = " compile " $start -include $in -xc++ /dev/null -fsyntax-only"
  for (count = largest; count > 0; --count) {
    for (i = 1; i <= total; ++i) {
      if (size[headers[i]] == count) precompile_if_common(headers[i], "$builddir/" i ".pch")
    }
  }
  for (i = 1; i <= total; ++i) {
    if (!(headers[i] in is_planned)) plan_check(i, "")
  }
}
