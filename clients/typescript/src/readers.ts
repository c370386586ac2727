// Response bodies to results. A reader lasts through all the attempts at one call.

import { type Chunks, Disconnected } from "./connection.js";
import { fromProblem } from "./errors.js";
import type { SessionEvent } from "./results.js";
import { decode } from "./wire.js";

export interface Reader<Item, Result> {
  /** Reads one attempt's body. */
  read(chunks: Chunks): AsyncGenerator<Item, Result> | Promise<Result>;
  /** Headers for the next attempt. */
  headers?(): Record<string, string>;
  /** Another attempt could not go on from where the last one stopped. */
  spent?: boolean;
}

export async function readBytes(chunks: Chunks, limit = Number.POSITIVE_INFINITY): Promise<Uint8Array> {
  const pieces: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of chunks) {
    pieces.push(chunk);
    size += chunk.length;
    if (size > limit) break;
  }
  // Not Buffer.concat, whose result can share its ArrayBuffer with other data.
  const bytes = new Uint8Array(size);
  let offset = 0;
  for (const piece of pieces) {
    bytes.set(piece, offset);
    offset += piece.length;
  }
  return bytes;
}

export async function readText(chunks: Chunks, limit?: number): Promise<string> {
  return new TextDecoder().decode(await readBytes(chunks, limit));
}

/** Gives a JSON object, which must have the field `mark`. */
export function json<T>(mark: keyof T & string): Reader<never, T> {
  return { read: async (chunks) => decode<T>(await readText(chunks), mark) };
}

export const nothing: Reader<never, void> = { read: async (chunks) => void (await readBytes(chunks)) };

/** Passes the body on as it comes. */
export function pieces(): Reader<Uint8Array, void> {
  return {
    async *read(chunks) {
      for await (const chunk of chunks) {
        this.spent = true; // the file may have changed since
        yield chunk;
      }
    },
  };
}

const EVENT_STREAM = { Accept: "text/event-stream" };
const OUTPUT_MARKS = new Map([
  ["stdout", "text"],
  ["stderr", "text"],
  ["display", "data"],
  ["omitted", "bytes"],
]);

/** Gives the outputs of a cell or a command, and then its reply. */
export function progress<Item, Result>(mark: keyof Result & string): Reader<Item, Result> {
  let gaveOutput = false;
  return {
    headers: () => EVENT_STREAM,
    async *read(chunks) {
      // Events have no position, so after a rejoin they could repeat. The reply has them all.
      const muted = gaveOutput;
      let reply: Result | undefined;
      for await (const { name, data } of serverEvents(chunks)) {
        const outputMark = OUTPUT_MARKS.get(name);
        if (name === "error") throw fromProblem(data, 500);
        if (name === "reply") reply = decode<Result>(data, mark);
        if (outputMark && !muted) {
          gaveOutput = true;
          yield { ...decode<Record<string, unknown>>(data, outputMark), type: name } as Item;
        }
      }
      if (!reply) throw new Disconnected("the stream ended before its reply", true);
      return reply;
    },
  };
}

/** Gives `undefined` once it is listening, and then each event. */
export function lifecycle(after: string | undefined): Reader<SessionEvent | undefined, never> {
  let lastId = after;
  let listened = false;
  return {
    headers: () => (lastId ? { ...EVENT_STREAM, "Last-Event-ID": lastId } : EVENT_STREAM),
    async *read(chunks) {
      if (!listened) {
        listened = true;
        yield undefined;
      } else if (!lastId) {
        yield { id: "", type: "events.missed", time: new Date() }; // there was no event to resume from
      }
      for await (const { data } of serverEvents(chunks)) {
        const event = decode<SessionEvent>(data, "type");
        lastId = event.id || lastId;
        yield event;
      }
      throw new Disconnected("the stream ended", true);
    },
  };
}

async function* serverEvents(chunks: Chunks): AsyncGenerator<{ name: string; data: string }> {
  let name = "";
  let data: string[] = [];
  for await (const line of lines(chunks)) {
    if (line.startsWith("event:")) name = line.slice("event:".length).trim();
    if (line.startsWith("data:")) data.push(line.slice("data:".length));
    if (line === "" || line === "\r") {
      if (data.length) yield { name, data: data.join("\n") };
      [name, data] = ["", []];
    }
  }
}

async function* lines(chunks: Chunks): AsyncGenerator<string> {
  const decoder = new TextDecoder();
  let begun = "";
  for await (const chunk of chunks) {
    const parts = decoder.decode(chunk, { stream: true }).split("\n");
    parts[0] = begun + parts[0];
    begun = parts.pop() ?? "";
    yield* parts;
  }
}
