// Server-sent events, read with fetch because EventSource cannot send a key.

import { request } from "./api.js";
import { sleep } from "./tasks.js";

const RECONNECT_MS = 1500;

/**
 * @typedef {object} Follower
 * @property {(name: string, data: any) => void} onEvent
 * @property {() => void} onChange Called when the stream opens or is lost, since events may be missed then.
 */

/**
 * Follows a stream until the signal aborts.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {Follower} follower
 */
export async function follow(path, signal, { onEvent, onChange }) {
  while (!signal.aborted) {
    try {
      const response = await request(path, { signal });
      onChange();
      await readEvents(response, onEvent);
    } catch {
      // The refresh that onChange starts meets the same failure, and shows it.
    }
    if (!signal.aborted) onChange();
    await sleep(RECONNECT_MS);
  }
}

/**
 * @param {Response} response
 * @param {Follower["onEvent"]} onEvent
 */
async function readEvents(response, onEvent) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  let name = "";
  for (let chunk = await reader?.read(); chunk?.value !== undefined; chunk = await reader?.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("event: ")) name = line.slice("event: ".length);
      if (line.startsWith("data: ")) onEvent(name, JSON.parse(line.slice("data: ".length)));
    }
  }
}
