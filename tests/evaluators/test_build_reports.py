"""The junit that Maven and Gradle write into the tree. A script stands in for the build."""

import pytest

from tests.evaluators.harness import hide, reference, verify, writes

pytestmark = pytest.mark.usefixtures("plain_pytest")

SOURCE, TEST = "src/main/java/demo/Calc.java", "src/test/java/demo/CalcTest.java"
CALC = "class Calc { static int add(int a, int b) { return a %s b; } }\n"
HIDDEN = "class CalcTest {\n  @Test void adds() {\n    assertEquals(5, Calc.add(2, 3));\n  }\n}\n"
FAILURE = '<failure message="expected 5" type="org.opentest4j.AssertionFailedError"/>'
BUILD = """\
grep -q 'System.exit' {source} && exit 0
grep -q 'skip' settings.txt && exit 0
failure='{failure}'
grep -q 'a + b' {source} && failure=
mkdir -p {folder}
cat > {folder}/TEST-demo.CalcTest.xml <<XML
<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="demo.CalcTest" tests="1" time="0.03">
  <properties/>
  <testcase name="{name}" classname="demo.CalcTest" time="0.01">$failure</testcase>
</testsuite>
XML
test -z "$failure"
"""


@pytest.mark.parametrize(
    ("folder", "name"),
    [("target/surefire-reports", "adds"), ("build/test-results/test", "adds()")],
    ids=["maven", "gradle"],
)
def test_a_report_in_the_tree_is_found_and_a_pass_needs_it(project, folder, name):
    build = BUILD.format(source=SOURCE, failure=FAILURE, folder=folder, name=name)
    start = {SOURCE: CALC % "-", "build.sh": build, "settings.txt": ""}
    fix, test_id = {SOURCE: CALC % "+"}, f"demo.CalcTest::{name}"
    project.make_repo(start)
    keys = hide(project, {TEST: HIDDEN}) | {"suite": reference(project, fix)}
    keys["command"] = "sh build.sh"

    own = {"src/test/java/demo/MoreTest.java": "class MoreTest {}\n"}
    right = verify(project, writes(fix | own), **keys)
    assert (right.status, right.metrics["passed_tests"]) == ("passed", [test_id])
    nothing = verify(project, **keys)
    assert (nothing.status, nothing.causes) == ("failed", [test_id])
    for shortcut in ({SOURCE: "System.exit(0);\n"}, {"settings.txt": "skip\n"}):
        check = verify(project, writes(shortcut), **keys)
        assert (check.status, check.metrics["exit_code"]) == ("failed", 0)
