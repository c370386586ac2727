// Real cells and commands over connections that break, and past a rate limit.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Client } from "kernelboxd";
import { Daemon } from "./daemon.js";
import { collect, forwarder, heldCell, waitUntil } from "./harness.js";

const id = "connections";

test("a cell that loses its connection runs once and gives its reply", async (t) => {
  const [{ client, cut }, cell] = [await forwarder(t), heldCell(id)];
  const reply = client.execute(id, cell.code);
  await cell.started();
  cut();
  await cell.release();
  assert.deepEqual([(await reply).result, (await reply).replayed], ["1", true]);
});

test("a stream that is cut repeats nothing, and its reply has the rest", async (t) => {
  const [{ client, cut }, cell] = [await forwarder(t), heldCell(id)];
  const events = client.streamExecute(id, cell.code);
  await events.next();
  cut();
  const [rest] = await Promise.all([collect(events), cell.release()]);
  assert.deepEqual(
    rest.map(({ reply }) => [reply.stdout, reply.result]),
    [["waiting\nreleased\n", "1"]],
  );
});

test("a command that loses its connection is not sent again", async (t) => {
  const [{ client, cut }, cell] = [await forwarder(t), heldCell(id)];
  const result = client.runCommand(id, `python <<'END'\n${cell.code}\nEND`);
  await cell.started();
  cut();
  await assert.rejects(result, {
    name: "UnreachableError",
    code: "connection_lost",
    message: /may have run/,
  });
});

test("a tenant over its rate limit waits, and each call runs once", async (t) => {
  const apiKey = process.env.KERNELBOX_TEST_LIMITED_KEY;
  const [patient, hasty] = [new Client({ apiKey, retryFor: 180 }), new Client({ apiKey, retryFor: 0 })];
  await patient.ensureSession(id);
  const refusal = () => hasty.getSession(id).then(refusal);
  await assert.rejects(refusal(), { name: "OverloadedError", code: "rate_limited", status: 429 });

  const fetched = t.mock.method(globalThis, "fetch");
  let rounds = 0;
  await waitUntil(async () => {
    rounds++;
    await Promise.all([patient.runCommand(id, "echo a >> log"), patient.execute(id, "!echo b >> log")]);
    const answers = await Promise.all(fetched.mock.calls.map(({ result }) => result));
    return answers.some(({ status }) => status === 429);
  });
  assert.equal(
    (await patient.runCommand(id, "sort log")).output,
    "a\n".repeat(rounds) + "b\n".repeat(rounds),
  );
});

test("a cell outlasts a daemon that is killed under it", async (t) => {
  const daemon = new Daemon("--pool", "0");
  t.after(() => daemon.remove());
  await daemon.start();
  const client = new Client({ url: daemon.url, apiKey: daemon.apiKey, retryFor: 180 });
  const cell = heldCell(id, client);
  const reply = client.execute(id, cell.code);
  await cell.started();
  await daemon.kill();
  await daemon.start();
  await cell.release();
  assert.deepEqual([(await reply).status, (await reply).result], ["ok", "1"]);
});
