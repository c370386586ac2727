import "./loopback.js";
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import { ALL_TRAFFIC, AuthenticationError, NotFoundError, Sandbox, Secret, Template, Volume } from "e2b";
import { NO_TIMER } from "./envd.js";

const ANOTHER_TENANT = { apiKey: `e2b_${"b".repeat(32)}` };

test("create, describe, list, connect and kill", async () => {
  const metadata = { test: randomUUID(), "a b&c/é": "100% + x=y&z" };
  const network = { denyOut: [ALL_TRAFFIC] };
  const sandbox = await Sandbox.create("small", { metadata, network, timeoutMs: 600_000, ...NO_TIMER });
  const { sandboxId } = sandbox;
  const info = await sandbox.getInfo();
  assert.deepEqual([info.templateId, info.state, info.memoryMB], ["small", "running", 256]);
  assert.deepEqual([info.metadata, info.network.denyOut], [metadata, network.denyOut]);
  assert.ok(info.endAt - info.startedAt >= 600_000);

  const listed = async (state, options) =>
    (await Sandbox.list({ query: { metadata, state }, ...options }).nextItems()).map((s) => s.sandboxId);
  assert.deepEqual(await listed(["running", "paused"]), [sandboxId]);
  assert.deepEqual(await listed(["paused"]), []);
  assert.deepEqual(await listed(undefined, ANOTHER_TENANT), []);
  await assert.rejects(Sandbox.connect(sandboxId, ANOTHER_TENANT), NotFoundError);
  assert.equal(await Sandbox.kill(sandboxId, ANOTHER_TENANT), false);

  const again = await Sandbox.connect(sandboxId);
  await again.setTimeout(3_600_000);
  assert.ok((await again.getInfo()).endAt - info.startedAt >= 3_600_000);
  assert.equal(await again.isRunning(), true);
  assert.equal(await Sandbox.kill(sandboxId), true);
  assert.equal(await again.isRunning(), false);
  assert.equal(await Sandbox.kill(sandboxId), false);
  await assert.rejects(again.getInfo(), NotFoundError);
});

test("pause, resume and fork", async (t) => {
  const sandbox = await Interpreter.create({ envs: { GREETING: "hello" }, ...NO_TIMER });
  t.after(() => sandbox.kill());
  await sandbox.runCode("import os; x = 1");
  assert.equal(await sandbox.pause(), true);
  assert.equal(await sandbox.pause(), false);
  assert.equal((await sandbox.getInfo()).state, "paused");
  await assert.rejects(sandbox.runCode("x"), /it is paused/);

  const resumed = await Interpreter.connect(sandbox.sandboxId, NO_TIMER);
  const [fork] = await resumed.fork();
  t.after(() => fork.kill());
  assert.equal((await fork.runCode("x += 1; x, os.environ['GREETING']")).text, "(2, 'hello')");
  assert.equal((await resumed.runCode("x")).text, "1");
});

test("refusals", async () => {
  await assert.rejects(Sandbox.create({ apiKey: "e2b_0000" }), AuthenticationError);
  await assert.rejects(Sandbox.create("huge"), /one of this key's profiles/);
  await assert.rejects(Sandbox.create({ allowInternetAccess: true }), /the whole internet/);
  await assert.rejects(Sandbox.create({ network: { allowPublicTraffic: true } }), /does not expose/);
  await assert.rejects(Sandbox.create({ mcp: {} }), /no MCP gateway/);
  await assert.rejects(Sandbox.create({ volumeMounts: { "/data": "data" } }), /no volumes/);
  await assert.rejects(Sandbox.create({ timeoutMs: 1e9 }), /at most 86400 seconds/);
  await assert.rejects(Sandbox.listSnapshots().nextItems(), /no snapshots/);
  await assert.rejects(Template.build(Template().fromPythonImage(), "mine"), /does not build/);
  await assert.rejects(Volume.create("data"), /no volumes/);
  await assert.rejects(Secret.create("a", "b"), /no secrets/);
  assert.deepEqual([await Template.exists("small"), await Template.exists("huge")], [true, false]);
});
