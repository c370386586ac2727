// The calls that the KODE SDK's e2b sandbox makes, with its options, on the release of e2b that it asks for.
import "./loopback.js";
import assert from "node:assert/strict";
import { test } from "node:test";
import { Sandbox } from "e2b-2.10";
import { NO_TIMER, until } from "./envd.js";

const account = { apiKey: process.env.E2B_API_KEY, domain: undefined, ...NO_TIMER };
const home = "/home/user";
const created = await Sandbox.create("base", {
  ...account,
  timeoutMs: 300_000,
  envs: { AGENT: "kode" },
  metadata: { run: "1" },
});
const sandbox = await Sandbox.connect(created.sandboxId, account);
const { commands, files } = sandbox;
const exec = (command, timeoutMs = 120_000) => commands.run(command, { cwd: home, timeoutMs });

test("exec tells an exit code from a timeout", async () => {
  assert.equal((await exec("echo $AGENT $PWD")).stdout, `kode ${home}\n`);
  await assert.rejects(exec("echo out; echo err >&2; exit 2"), {
    exitCode: 2,
    stdout: "out\n",
    stderr: "err\n",
  });
  await assert.rejects(
    exec("sleep 300", 500),
    (error) => error.name === "TimeoutError" && error.exitCode === undefined,
  );
});

test("write, read and stat, with times that tell two quick writes apart", async () => {
  const path = `${home}/src/lib/main.ts`;
  await exec(`mkdir -p "${home}/src/lib"`);
  await files.write(path, "export {};\n");
  assert.equal(await files.read(path, { format: "text" }), "export {};\n");
  const { stdout: exact } = await exec(`date -r ${path} +%s%3N`);
  assert.equal((await files.getInfo(path)).modifiedTime.getTime(), Number(exact));
  await files.write("/tmp/temp-1", "");
  assert.equal(await files.read("/tmp/temp-1", { format: "text" }), "");
  await assert.rejects(files.read(`${home}/missing`, { format: "text" }), { name: "NotFoundError" });
  await assert.rejects(files.getInfo(`${home}/missing`), { name: "NotFoundError" });
});

test("glob, by find and by listing", async () => {
  const found = await commands.run(`find "${home}" -name "*.ts" -type f -not -path "*/.*"`, {
    timeoutMs: 30_000,
  });
  assert.equal(found.stdout, `${home}/src/lib/main.ts\n`);
  await exec("ln -s nowhere src/dangling; touch src/a.txt");
  const entries = await files.list(`${home}/src`);
  assert.deepEqual(
    entries.map(({ name, type }) => `${name} ${type}`),
    ["a.txt file", "lib dir"],
  );
});

test("watch a folder for changes by the API and by commands", async () => {
  const names = new Set();
  const watcher = await files.watchDir(`${home}/src`, ({ name }) => names.add(name), { recursive: true });
  await files.write(`${home}/src/lib/main.ts`, "changed");
  await exec("echo more >>src/a.txt");
  await until(() => names.has("a.txt"));
  await watcher.stop();
  assert.deepEqual([...names], ["lib/main.ts", "a.txt"]);
});

test("a port's host can never resolve", () => {
  assert.match(sandbox.getHost(3000), /\.invalid$/);
});

test("extend, check and dispose", async () => {
  await sandbox.setTimeout(600_000);
  assert.equal(await sandbox.isRunning(), true);
  await sandbox.kill();
  assert.equal(await created.isRunning(), false);
  await assert.rejects(commands.run("true"), /not running/);
});
