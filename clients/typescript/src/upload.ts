// The body of an upload: read in pieces, and read again for a retry where that can be done.

import type { UploadSource } from "./options.js";

type Piece = IteratorResult<Uint8Array | string>;

export class Upload {
  readonly headers: Record<string, string> = { "Content-Type": "application/octet-stream" };
  /** Part of a source that can be read only once has gone to an attempt. */
  spent = false;
  /** Why the source could not be read. fetch would report it as a lost connection. */
  failure: { cause: unknown } | undefined;

  readonly #source: Uint8Array | Blob | Pieces;

  constructor(source: UploadSource) {
    if (typeof source === "string" || source instanceof Uint8Array) {
      this.#source = bytesOf(source);
    } else if (source instanceof Blob) {
      this.#source = source;
      // With a length, the daemon can refuse a file that is too large before it is sent.
      this.headers["Content-Length"] = String(source.size);
    } else if (typeof source?.[Symbol.asyncIterator] === "function") {
      this.#source = new Pieces(source);
    } else {
      throw new TypeError("Upload a string, a Uint8Array, a Blob, a stream or an async iterable.");
    }
  }

  /** Gives the body of one attempt, which ends with the signal. */
  body(signal: AbortSignal): Uint8Array | ReadableStream<Uint8Array> {
    const source = this.#source;
    if (source instanceof Uint8Array) return source;
    const pieces = source instanceof Blob ? new Pieces(slices(source)) : source;
    const pull = async (stream: ReadableStreamDefaultController<Uint8Array>) => {
      signal.throwIfAborted(); // to close would pass a part of the file off as the whole
      this.spent = pieces === source;
      try {
        const bytes = await pieces.next();
        if (bytes) stream.enqueue(bytes);
        else stream.close();
      } catch (cause) {
        if (!signal.aborted) this.failure = { cause };
        throw cause;
      }
    };
    return new ReadableStream({ pull }, { highWaterMark: 0 });
  }

  /** Lets go of a stream that was not read to its end. */
  close(): void {
    if (this.#source instanceof Pieces) this.#source.close();
  }
}

class Pieces {
  readonly #iterator: AsyncIterator<Uint8Array | string>;
  #first: Promise<Piece> | undefined;

  constructor(source: AsyncIterable<Uint8Array | string>) {
    this.#iterator = source[Symbol.asyncIterator]();
    // A Node stream that fails to open, with nobody reading it yet, ends the process.
    this.#first = Promise.resolve(this.#iterator.next());
    this.#first.catch(() => {});
  }

  async next(): Promise<Uint8Array | undefined> {
    for (;;) {
      const piece = this.#first ?? this.#iterator.next();
      this.#first = undefined;
      const { done, value } = await piece;
      if (done) return undefined;
      const bytes = bytesOf(value);
      if (bytes.length) return bytes;
    }
  }

  close(): void {
    Promise.resolve(this.#iterator.return?.()).catch(() => {});
  }
}

const SLICE = 1 << 20;

/** On Node 20, `blob.stream()` reads all of a file without waiting for its reader. */
async function* slices(blob: Blob): AsyncGenerator<Uint8Array> {
  for (let start = 0; start < blob.size; start += SLICE) {
    yield new Uint8Array(await blob.slice(start, start + SLICE).arrayBuffer());
  }
}

function bytesOf(piece: Uint8Array | string): Uint8Array {
  if (typeof piece === "string") return new TextEncoder().encode(piece);
  if (piece instanceof Uint8Array) return piece;
  throw new TypeError("The pieces of an upload must be strings or Uint8Arrays.");
}
