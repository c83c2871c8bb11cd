"""A stand-in for macOS's sandbox-exec, which holds a profile's rules for files with bubblewrap.

It shows that the rules name the right paths in the right order, and not that macOS accepts them.
"""

import os
import re
import sys

flag, profile, *words = sys.argv[1:]
assert flag == "-p"
assert profile.count("(") == profile.count(")")
parameters = {}
while words[0].startswith("-D"):
    name, _, value = words.pop(0)[2:].partition("=")
    parameters[name] = value
assert set(re.findall(r'\(param "(\w+)"\)', profile)) == parameters.keys()

mounts, covers = ["--ro-bind", "/", "/", "--dev-bind", "/dev", "/dev"], []
rules = r'(?m)^\((allow|deny) file-read\*( file-write\*)? \((?:subpath \(param|regex) #?"(.*?)"'
for action, writes, target in re.findall(rules, profile):
    paths = [parameters[target]] if target in parameters else []
    paths = paths or [entry.path for entry in os.scandir("/tmp") if re.search(target, entry.path)]
    for path in paths:
        if not os.path.exists(path) or os.path.realpath(path) != path:
            continue
        if action == "allow":
            mounts += ["--bind" if writes else "--ro-bind", path, path]
            covers = [cover for cover in covers if not f"{cover}/".startswith(f"{path}/")]
        elif os.path.isdir(path):
            mounts += ["--tmpfs", path]
            covers = [cover for cover in covers if not cover.startswith(f"{path}/")] + [path]
        else:
            mounts += ["--ro-bind", os.devnull, path]
for cover in covers:
    mounts += ["--remount-ro", cover]
os.execvp("bwrap", ["bwrap", "--cap-drop", "ALL", *mounts, "--chdir", os.getcwd(), *words])
