# Reads the lines of tests/support/case_log.hpp, and prints how many cases ran and were skipped on each device, and why.
# Several tests may run one case on one device. It counts once, with the verdict that comes last in `order`.

BEGIN {
  FS = "\t"
  for (i = split("skipped partly passed failed", order, " "); i > 0; --i) rank[order[i]] = i
}

rank[$2] > rank[verdict[$1, $3]] {
  verdict[$1, $3] = $2
  needs[$1, $3] = $5
}

END {
  for (key in verdict) {
    split(key, parts, SUBSEP)
    device = parts[1]
    devices[device]
    ++count[device, verdict[key]]
    if (verdict[key] == "skipped") ++reasons[device, "skipped, for lack of " needs[key]]
    if (verdict[key] == "partly") ++reasons[device, "ran in part, for lack of " needs[key]]
  }

  # Each line starts with its sort key: the device, then the heading before the reasons, and those by their counts.
  sorted = "LC_ALL=C sort -k1,1 -k2,2n -k3,3nr | cut -f2-"
  for (device in devices) {
    ran = count[device, "passed"] + count[device, "partly"] + count[device, "failed"]
    printf "%s 0 0\t%s: %d cases ran (%d failed), %d were skipped\n", device, device, ran, count[device, "failed"],
           count[device, "skipped"] | sorted
  }
  for (key in reasons) {
    split(key, parts, SUBSEP)
    printf "%s 1 %d\t%6d %s\n", parts[1], reasons[key], reasons[key], parts[2] | sorted
  }
  close(sorted)
}
