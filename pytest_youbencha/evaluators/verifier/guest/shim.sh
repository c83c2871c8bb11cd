#!/bin/sh
# Stands first on PATH under the name of a test runner or an interpreter, and starts the real one
# so that it reports. Unlike a variable, it lasts through a script that sets its own.
name=${0##*/}
here=${0%/*}
support=${here%/shims/*}

# Off PATH, since a version manager's own shim would find this one again.
rest=:$PATH:
while [ "${rest#*:"$here":}" != "$rest" ]; do
    rest=${rest%%:"$here":*}:${rest#*:"$here":}
done
rest=${rest#:}
PATH=${rest%:}
[ -n "${YB_TESTS_REPORTS-}" ] || exec "$name" "$@"

go_test() {
    # -C must stay the first flag.
    if [ "$1 ${2-}" = "test -C" ]; then
        folder=$3 && shift 3 && set -- -C "$folder" test "$@"
    fi
    if [ "$1 ${3-}" = "-C test" ]; then
        cd "$2" && shift 2 || exit
    fi
    if [ "$1" = test ]; then
        shift
        exec go test -exec "sh '$support/record.sh' go" "$@"
    fi
}

cargo_test() {
    found=
    for word; do
        shift
        case $found:$word in
            :test | :t) found=test && set -- "$@" test --no-fail-fast ;;
            # These change the lines that name each test and its file.
            *:-q | *:--quiet | *:-v | *:-vv | *:--verbose | *:--no-fail-fast) ;;
            :[!+-]*) return ;;
            *) set -- "$@" "$word" ;;
        esac
    done
    [ -z "$found" ] || exec sh "$support/record.sh" cargo cargo "$@"
}

case $name in
    py*)
        case ${PYTHONPATH-} in
            "$support" | "$support":*) ;;
            *) export PYTHONPATH="$support${PYTHONPATH:+:$PYTHONPATH}" ;;
        esac ;;
    node)
        case ${NODE_OPTIONS-} in
            *"$support"*) ;;
            *) export NODE_OPTIONS="--require \"$support/node_preload.cjs\" ${NODE_OPTIONS-}" ;;
        esac ;;
    bun)
        case " $* " in
            *" --reporter"*) ;;
            " test "*) if bun test --help 2>&1 | grep -q -e --reporter-outfile; then
                shift
                set -- test --reporter=junit "--reporter-outfile=$YB_TESTS_REPORTS/bun-$$.xml" "$@"
            fi ;;
        esac ;;
    go) go_test "$@" ;;
    cargo) cargo_test "$@" ;;
    ctest)
        case " $* " in
            *" --output-junit"*) ;;
            *) if ctest --help | grep -q -e --output-junit; then
                set -- --output-junit "$YB_TESTS_REPORTS/ctest-$$.xml" "$@"
            fi ;;
        esac ;;
esac
exec "$name" "$@"
