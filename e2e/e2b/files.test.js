import "./loopback.js";
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { after, test } from "node:test";
import { Sandbox } from "e2b";
import { NO_TIMER, until } from "./envd.js";

const sandbox = await Sandbox.create(NO_TIMER);
after(() => sandbox.kill());
const { commands, files } = sandbox;
const binary = randomBytes(3 << 20);
const paths = async (path, options) => (await files.list(path, options)).map((entry) => entry.path);

test("text, under any name", async () => {
  for (const name of ["nöte.txt", 'a "b"\\c%22\nd']) {
    const info = await files.write(`text/${name}`, "héllo\n");
    assert.deepEqual([info.name, info.type, info.path], [name, "file", `/home/user/text/${name}`]);
    assert.equal(await files.read(info.path), "héllo\n");
  }
  await files.write("empty", "");
  assert.equal(await files.read("empty"), "");
});

test("bytes survive each way of sending and reading them", async () => {
  const blob = new Blob([binary]);
  for (const [data, options] of [[blob], [await blob.arrayBuffer(), { gzip: true }], [blob.stream()]]) {
    await files.remove("data");
    await files.write("data", data, options);
    assert.ok(binary.equals(await files.read("data", { format: "bytes", ...options })));
  }
  for (const format of ["blob", "stream"]) {
    const content = await new Response(await files.read("data", { format })).arrayBuffer();
    assert.ok(binary.equals(Buffer.from(content)), format);
  }
});

test("many files, listed by depth", async () => {
  const written = await files.write([
    { path: "many/a", data: "1" },
    { path: "/home/user/many/b/ç", data: "2" },
  ]);
  assert.deepEqual(await Promise.all(written.map(({ path }) => files.read(path))), ["1", "2"]);
  assert.deepEqual(await paths("many"), ["/home/user/many/a", "/home/user/many/b"]);
  assert.equal((await paths("many", { depth: 2 })).at(-1), "/home/user/many/b/ç");
});

test("info", async () => {
  await commands.run("printf 12345 >f; chmod 640 f; touch -d @1700000000.123 f; ln -s f link");
  const { size, mode, permissions, type, modifiedTime } = await files.getInfo("f");
  assert.deepEqual([size, mode, permissions, type], [5, 0o640, "-rw-r-----", "file"]);
  assert.equal(modifiedTime.getTime(), 1700000000123);
  const link = await files.getInfo("link");
  assert.deepEqual([link.type, link.symlinkTarget], ["symlink", "/home/user/f"]);
});

test("make, move and remove", async () => {
  assert.equal(await files.makeDir("made/below"), true);
  assert.equal(await files.makeDir("made/below"), false);
  assert.equal((await files.rename("made", "/tmp/moved")).type, "dir");
  assert.deepEqual([await files.exists("made"), await files.exists("/tmp/moved/below")], [false, true]);
  await files.remove("/tmp/moved");
  assert.equal(await files.exists("/tmp/moved"), false);
});

test("a watcher", async () => {
  await files.makeDir("watched/below");
  const events = [];
  const watcher = await files.watchDir("watched", (event) => events.push(event), {
    recursive: true,
    includeEntry: true,
  });
  await files.write("watched/below/file", "123");
  await until(() => events.length > 0);
  await files.remove("watched/below/file");
  await until(() => events.at(-1).type === "remove");
  await watcher.stop();
  assert.deepEqual(
    events.map(({ type, name, entry }) => [type, name, entry?.size]),
    [
      ["create", "below/file", 3],
      ["write", "below/file", 3],
      ["remove", "below/file", undefined],
    ],
  );
});

test("what cannot be honoured is refused", async () => {
  const invalid = (message) => ({ name: "InvalidArgumentError", message });
  const [root, asRoot] = [{ user: "root" }, invalid(/cannot act as "root"/)];
  await assert.rejects(files.write("refused", new Blob(Array(8).fill(binary)), root), asRoot);
  await assert.rejects(files.read("/etc/passwd", root), asRoot);
  await assert.rejects(files.list("/", root), asRoot);
  await assert.rejects(files.watchDir("/tmp", assert.fail, root), asRoot);
  await assert.rejects(files.write("refused", "x", { metadata: { a: "b" } }), invalid(/keeps no metadata/));
  await assert.rejects(
    files.write([{ path: "refused\\x", data: "x" }]),
    invalid(/Write that file by itself/),
  );
  await assert.rejects(files.write("/etc/refused", "x"), /read-only/);
  await assert.rejects(files.read("/tmp"), invalid(/is a directory/));
  const missing = { name: "FileNotFoundError", message: /\/home\/user\/refused/ };
  await assert.rejects(files.read("refused"), missing);
  await assert.rejects(files.getInfo("refused"), missing);
  await assert.rejects(files.watchDir("refused", assert.fail), missing);
});
