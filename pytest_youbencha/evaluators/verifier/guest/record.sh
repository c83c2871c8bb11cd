# record.sh RUNNER COMMAND...: runs Go's or Rust's tests, and keeps what their harness prints.
runner=$1 program=$2
shift 2
[ "$runner" != go ] || set -- -test.v=true "$@"
report=$(mktemp "$YB_TESTS_REPORTS/$runner-XXXXXX") || exit
unset YB_TESTS_REPORTS

folder=$(pwd -P) tree=$(cd "$YB_TESTS_TREE" && pwd -P)
printf '%s\n' "${folder#"$tree"}" >"$report.txt"
{
    "$program" "$@" 2>&1
    echo $? >"$report"
} | tee -a "$report.txt"
read -r status <"$report"
exit "${status:-1}"
