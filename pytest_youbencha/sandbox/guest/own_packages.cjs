// Lies beside links to the project's own packages, and has `require` take those in place of a copy
// that the sandbox hides. A test runner may depend on the very project that it tests.
const fs = require("fs");
const Module = require("module");

const findPath = Module._findPath;

function isReadable(file) {
  try {
    fs.closeSync(fs.openSync(file));
    return true;
  } catch {
    return false;
  }
}

Module._findPath = function (request, folders, ...rest) {
  const [name] = /^(@[^/]+\/)?\w[^/]*/.exec(request) || [];
  if (name && folders && fs.existsSync(`${__dirname}/${name}/package.json`)) {
    folders = [...folders.filter((folder) => isReadable(`${folder}/${name}/package.json`)), __dirname];
  }
  return findPath.call(this, request, folders, ...rest);
};
