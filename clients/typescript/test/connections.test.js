// Real cells and commands over connections that break.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Client } from "kernelboxd";
import { Daemon } from "./daemon.js";
import { collect, forwarder, heldCell } from "./harness.js";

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
