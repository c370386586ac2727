// What the tests share.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";

// On a busy machine, a sandbox may take longer to start than the SDK's minute. A refused call may also
// leave its request timer running, which would keep Node alive. A sandbox passes this on to its calls.
export const NO_TIMER = { requestTimeoutMs: 0 };

export async function until(condition) {
  const deadline = Date.now() + 120_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `${condition} never held`);
    await setTimeout(20);
  }
}
