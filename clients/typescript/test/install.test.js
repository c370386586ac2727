// The archive from `npm pack`, installed outside the checkout, runs and type-checks the manual's examples.

import assert from "node:assert/strict";
import { cp, mkdir, mkdtemp, readdir, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { ROOT, run } from "./daemon.js";
import { client, collect } from "./harness.js";

const PACKAGE = join(ROOT, "clients/typescript");
const manifest = JSON.parse(await readFile(join(PACKAGE, "package.json"), "utf8"));
const home = await mkdtemp(join(tmpdir(), "kernelboxd-install-"));
const archive = join(home, `kernelboxd-${manifest.version}.tgz`);

// `npm test` tells its children where this package is.
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => name !== "npm_config_local_prefix"),
);
const node = (cwd, ...args) => run(process.execPath, args, { cwd, env });

/** Packs a copy with no dist/, since packing rebuilds what the other tests are loading. */
before(async () => {
  const copy = join(home, "checkout");
  await cp(PACKAGE, copy, {
    recursive: true,
    filter: (path) => !/typescript\/(node_modules|dist)$/.test(path),
  });
  await symlink(join(PACKAGE, "node_modules"), join(copy, "node_modules"));
  await run("npm", ["pack", "--pack-destination", home], { cwd: copy, env });
  await rm(copy, { recursive: true });
});

after(() => rm(home, { recursive: true }));

/** A project with the archive and these packages, at the versions in the lock file. */
async function project(name, ...packages) {
  const cwd = join(home, name);
  const dependencies = Object.fromEntries(packages.map((each) => [each, manifest.devDependencies[each]]));
  await mkdir(cwd);
  await writeFile(join(cwd, "package.json"), JSON.stringify({ type: "module", dependencies }));
  if (packages.length) await cp(join(PACKAGE, "package-lock.json"), join(cwd, "package-lock.json"));
  await run("npm", ["install", "--prefer-offline", "--ignore-scripts", "--no-audit", archive], { cwd, env });
  return cwd;
}

async function examplesIn(page) {
  const text = await readFile(join(ROOT, page), "utf8");
  assert.ok(text.includes(`/kernelboxd-${manifest.version}.tgz`), `${page} names another archive`);
  return [...text.matchAll(/^```ts\n(.*?)^```/gms)].map(([, code]) => code);
}

/** Each `console.log` must print what its comment says. */
async function runExamples(cwd, examples, preamble = "") {
  const program = examples.map((_, i) => `await import("./example${i}.js");`).join("\n");
  for (const [i, code] of examples.entries()) await writeFile(join(cwd, `example${i}.js`), preamble + code);
  const promised = [...examples.join("").matchAll(/console\.log\(.*\/\/ (.*)/g)].map(([, line]) => line);
  const printed = await node(cwd, "--input-type=module", "--eval", program);
  assert.deepEqual(printed.split("\n").filter(Boolean), promised);
}

async function typeCheck(cwd, sources, settings) {
  for (const [i, code] of sources.entries()) await writeFile(join(cwd, `typed${i}.ts`), code);
  const compilerOptions = { strict: true, noEmit: true, module: "nodenext", target: "es2022", ...settings };
  await writeFile(join(cwd, "tsconfig.json"), JSON.stringify({ compilerOptions }));
  await run(join(PACKAGE, "node_modules/.bin/tsc"), [], { cwd });
}

test("alone, it installs nothing else, exports little, and runs the README", async () => {
  const cwd = await project("alone");
  assert.deepEqual((await readdir(join(cwd, "node_modules"))).sort(), [".package-lock.json", "kernelboxd"]);
  assert.deepEqual((await readdir(join(cwd, "node_modules/kernelboxd"))).sort(), [
    "README.md",
    "dist",
    "package.json",
  ]);
  const examples = await examplesIn("clients/typescript/README.md");
  assert.equal(examples.length, 1);
  await runExamples(cwd, examples);

  const load = (path) =>
    node(cwd, "--eval", `import("${path}").then((all) => console.log(...Object.keys(all)))`);
  assert.equal(
    await load("kernelboxd"),
    "Client KernelBoxError NotFoundError OverloadedError UnreachableError\n",
  );
  await assert.rejects(load("kernelboxd/langchain"), /Cannot find package '@langchain\/core'/);
  await assert.rejects(load("kernelboxd/dist/wire.js"), /ERR_PACKAGE_PATH_NOT_EXPORTED/);

  const misuse = `import { Client } from "kernelboxd";
    // @ts-expect-error
    (await new Client().execute("a", "1")).exitCode;`;
  await typeCheck(cwd, [...examples, misuse], { types: [] });
});

test("with its peers, it runs the manual", async () => {
  const cwd = await project(
    "peers",
    "@langchain/core",
    "@langchain/langgraph",
    "langchain",
    "deepagents",
    "@types/node",
  );
  const examples = await examplesIn("docs/typescript.md");
  await cp(join(PACKAGE, "test/model.js"), join(cwd, "model.js"));
  const scripted = `import { PYTHON, ScriptedModel } from "./model.js";
    const model = new ScriptedModel({ usual: { name: PYTHON, args: { code: "2**100" } } });\n`;
  await runExamples(cwd, examples, scripted);
  for (const id of ["thread-1", "thread-2"]) {
    assert.ok((await collect(client.executions(id))).some(({ text }) => text.endsWith(String(2n ** 100n))));
  }
  assert.equal((await client.getSession("thread-2")).ttl, 86_400);

  const declared = `declare const model: import("@langchain/core/language_models/chat_models").BaseChatModel;\n`;
  const uses = `import { ToolNode } from "@langchain/langgraph/prebuilt";
    import { KernelBoxSandbox } from "kernelboxd/deepagents";
    import { KernelBoxTool } from "kernelboxd/langchain";
    await using sandbox = await KernelBoxSandbox.create();
    new ToolNode([new KernelBoxTool({ sessionId: sandbox.id })]);
    // @ts-expect-error
    new KernelBoxTool({ session_id: "a" });
    // @ts-expect-error
    new KernelBoxSandbox({ ttl: 1 });`;
  const settings = { types: ["node"], skipLibCheck: true }; // LangChain's own declarations need it
  await typeCheck(cwd, [...examples.map((code) => declared + code), uses], settings);
});
