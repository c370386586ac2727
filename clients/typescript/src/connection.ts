// One request on fetch: its time limits, and what its failures mean.

import { badResponse } from "./errors.js";

/** The connection failed, so the daemon gave no answer or only part of one. */
export class Disconnected extends Error {
  constructor(
    message: string,
    readonly maybeSent: boolean,
    cause?: unknown,
  ) {
    super(message, { cause });
  }
}

export type Chunks = AsyncIterable<Uint8Array>;

export interface Answer {
  status: number;
  headers: Headers;
  chunks: Chunks;
}

/** Sends a request, and waits `patience` seconds for the head of its answer and for each chunk. */
export async function open(
  url: string,
  request: RequestInit & { signal: AbortSignal },
  patience: number,
): Promise<Answer> {
  try {
    const { status, headers, body } = await fetch(url, {
      ...request,
      duplex: "half",
      // Without these two, fetch keeps a copy of all of an upload, to send it again.
      redirect: "error",
      window: null,
      dispatcher: patientDispatcher(patience),
    });
    return { status, headers, chunks: chunksOf(body, request.signal) };
  } catch (error) {
    throw explain(error);
  }
}

async function* chunksOf(body: ReadableStream<Uint8Array> | null, signal: AbortSignal): Chunks {
  if (!body) return;
  const reader = body.getReader();
  // fetch holds its signal weakly, and can miss an abort once the answer has begun.
  const hangUp = () => void reader.cancel().catch(() => {});
  signal.addEventListener("abort", hangUp);
  try {
    while (!signal.aborted) {
      const { done, value } = await reader.read();
      if (done) break;
      yield value;
    }
    signal.throwIfAborted();
  } catch (error) {
    throw explain(error);
  } finally {
    signal.removeEventListener("abort", hangUp);
    hangUp();
  }
}

interface Dispatcher {
  dispatch(options: object, handler: object): boolean;
}

/**
 * Node's fetch gives up after 300 s of silence, and a cell may be silent for an hour. The limit can be
 * set for one request only by a dispatcher, so this one passes it to the process's own, which keeps
 * the application's proxy and TLS settings in force.
 */
function patientDispatcher(patience: number): RequestInit["dispatcher"] {
  const globals = globalThis as Record<symbol, Dispatcher | undefined>;
  const installed = (version: number) => globals[Symbol.for(`undici.globalDispatcher.${version}`)];
  void Response; // Node installs them when a part of fetch is first used
  const [older, newer] = [installed(1), installed(2)];
  const either = older ?? newer;
  if (!either) return undefined;
  const limit = Math.ceil(patience * 1000);
  const dispatcher: Dispatcher = {
    dispatch(options, handler) {
      const next = newer && "onRequestStart" in handler ? newer : either;
      return next.dispatch({ ...options, headersTimeout: limit, bodyTimeout: limit }, handler);
    },
  };
  return dispatcher as RequestInit["dispatcher"];
}

const BEFORE_SENDING = /^(ECONNREFUSED|UND_ERR_CONNECT_TIMEOUT|ERR_SSL_WRONG_VERSION_NUMBER)$|CERT|_LEAF_/;

function explain(error: unknown): Error {
  let cause = error instanceof Error && error.cause instanceof Error ? error.cause : error;
  if (cause instanceof AggregateError) cause = cause.errors[0]; // one for each of a host's addresses
  const { message = String(cause), code = "", syscall = "" } = (cause ?? {}) as NodeJS.ErrnoException;
  if (message === "unexpected redirect") return badResponse("It was a redirect.");
  const unsent =
    BEFORE_SENDING.test(code) || ["connect", "getaddrinfo"].includes(syscall) || message === "bad port";
  return new Disconnected(message.trim(), !unsent, error);
}
