// The attempts at one call.

import { setTimeout as sleep } from "node:timers/promises";
import { Disconnected, open } from "./connection.js";
import type { Endpoint } from "./endpoint.js";
import { fromProblem, KernelBoxError } from "./errors.js";
import { type Reader, readText } from "./readers.js";
import { Retries, type RetryPolicy } from "./retries.js";
import { Upload } from "./upload.js";
import { encode } from "./wire.js";

/** The daemon's default --queue-timeout, and room to start a sandbox and to stop a stubborn cell. */
export const LONGEST_WAIT = 300 + 120;
const MAX_PROBLEM_BYTES = 64 << 10;

export interface Call<Item, Result> extends Partial<RetryPolicy> {
  method: "GET" | "PUT" | "POST" | "DELETE";
  path: string;
  reader: Reader<Item, Result>;
  body?: object | Upload;
  signal?: AbortSignal;
  /** The seconds of silence to bear. */
  patience?: number;
  /** Stops work that outlives a hang-up. */
  cancel?(): Promise<void>;
}

export async function send<Result>(endpoint: Endpoint, call: Call<never, Result>): Promise<Result> {
  return (await stream(endpoint, call).next()).value;
}

export async function* stream<Item, Result>(
  endpoint: Endpoint,
  call: Call<Item, Result>,
): AsyncGenerator<Item, Result> {
  const { reader, signal, repeatable = true, retryFor = endpoint.retryFor, patience = LONGEST_WAIT } = call;
  const retries = new Retries(endpoint, { repeatable, retryFor, lifetime: call.lifetime ?? patience });
  const upload = call.body instanceof Upload ? call.body : undefined;
  const json = call.body && !upload ? encode(call.body) : undefined;

  async function* attempt(): AsyncGenerator<Item, Result> {
    const ended = new AbortController();
    const either = signal ? AbortSignal.any([signal, ended.signal]) : ended.signal;
    const headers = new Headers({
      "Accept-Encoding": "identity",
      ...(json ? { "Content-Type": "application/json" } : upload?.headers),
      ...reader.headers?.(),
      ...endpoint.authorization(),
    });
    try {
      retries.sending();
      const request = { method: call.method, headers, body: json ?? upload?.body(either), signal: either };
      const answer = await open(endpoint.url + call.path, request, patience);
      if (!retries.accepted(answer)) {
        throw fromProblem(await readText(answer.chunks, MAX_PROBLEM_BYTES), answer.status);
      }
      const reading = reader.read(answer.chunks);
      return Symbol.asyncIterator in reading ? yield* reading : await reading;
    } finally {
      ended.abort(null);
    }
  }

  signal?.throwIfAborted();
  let abandoned = true; // unless it returns or fails: the signal fired, or the caller left its loop
  try {
    for (;;) {
      try {
        const result = yield* attempt();
        abandoned = false;
        return result;
      } catch (failure) {
        signal?.throwIfAborted();
        if (upload?.failure) throw upload.failure.cause;
        if (!(failure instanceof Disconnected || failure instanceof KernelBoxError)) throw failure;
        await pause(retries.pauseAfter(failure, !reader.spent && !upload?.spent), signal);
      }
    }
  } catch (error) {
    abandoned = Boolean(signal?.aborted);
    throw error;
  } finally {
    if (abandoned) await call.cancel?.();
  }
}

/** Waits, or throws the signal's own reason. */
export async function pause(seconds: number, signal?: AbortSignal): Promise<void> {
  await sleep(seconds * 1000, undefined, { signal }).catch(() => signal?.throwIfAborted());
}
