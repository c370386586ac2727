// What the tests of commands and files share.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";

export async function until(condition) {
  const deadline = Date.now() + 120_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `${condition} never held`);
    await setTimeout(20);
  }
}
