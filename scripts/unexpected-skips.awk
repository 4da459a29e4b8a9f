# Reads the lines of tests/support/case_log.hpp for a run of all tests, and prints the skips that CI does not accept:
# those for lack of software, and cases that every device left to another.

BEGIN { FS = "\t" }

$4 == "not_installed" { print "Skipped unexpectedly on " $1 ", for lack of " $5 ": " $3 }
$2 == "skipped" && $4 == "other_device" { needs[$3] = $5; next }
{ is_accounted_for[$3] }

END {
  for (name in needs) if (!(name in is_accounted_for)) print "Ran on no device, for lack of " needs[name] ": " name
}
