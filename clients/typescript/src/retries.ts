// Whether and when a call that failed is sent again. No I/O. Times are in seconds.

import { type Answer, Disconnected } from "./connection.js";
import type { Endpoint } from "./endpoint.js";
import { BAD_RESPONSE, type KernelBoxError, OverloadedError, UnreachableError } from "./errors.js";

const FIRST_BACKOFF = 0.05;
const MAX_BACKOFF = 2;
/** A connection that lasted this long was a working one, so losing it begins a new outage. */
const SETTLED = 10;
const GATEWAY_STATUSES = [502, 503, 504];
/** Like a 429, these come before any work starts. The daemon's other 503s can come mid-command. */
const REFUSED_AT_THE_DOOR = ["at_capacity", "draining"];

export interface RetryPolicy {
  /** Sending it again after it has run does no harm. */
  repeatable: boolean;
  retryFor: number;
  /** After this long, a further outage gets no time of its own. */
  lifetime: number;
}

type Failure = KernelBoxError | Disconnected;

const now = () => performance.now() / 1000;

export class Retries {
  readonly #began = now();
  #lastSent = this.#began;
  #deadline: number | undefined;
  #backoff = FIRST_BACKOFF;
  #retryAfter = 0;
  #accepted = false;
  #mayHaveRun = false;

  constructor(
    readonly endpoint: Endpoint,
    readonly policy: RetryPolicy,
  ) {}

  sending(): void {
    this.#lastSent = now();
    this.#retryAfter = 0;
    this.#accepted = false;
  }

  /** Notes the head of an answer, and says whether its body is a result or a problem. */
  accepted({ status, headers }: Answer): boolean {
    this.endpoint.reached = true;
    this.#accepted = status >= 200 && status < 300;
    const seconds = headers.get("Retry-After") ?? "";
    if (!this.#accepted && /^\d+$/.test(seconds)) this.#retryAfter = Number(seconds);
    return this.#accepted;
  }

  /** Gives the time to wait before the next attempt, or throws if there is to be none. */
  pauseAfter(failure: Failure, canRestart: boolean): number {
    const stoppedShort = this.#stoppedShort(failure);
    this.#mayHaveRun ||= !stoppedShort;
    if (canRestart && this.#worthRetrying(failure)) {
      const left = this.#timeLeft(failure);
      if (left > this.#retryAfter) {
        const jittered = this.#backoff * (0.5 + Math.random() / 2);
        this.#backoff = Math.min(2 * this.#backoff, MAX_BACKOFF);
        return Math.min(this.#retryAfter + jittered, left);
      }
      if (failure instanceof Disconnected && stoppedShort && this.policy.retryFor > 0) {
        this.endpoint.reached = false; // it is gone: spare later calls the same wait
      }
    }
    throw failure instanceof Disconnected ? this.#unreachable(failure) : failure;
  }

  #stoppedShort(failure: Failure): boolean {
    if (failure instanceof Disconnected) return !failure.maybeSent;
    return !this.#accepted && (failure.status === 429 || REFUSED_AT_THE_DOOR.includes(failure.code));
  }

  #worthRetrying(failure: Failure): boolean {
    if (this.#mayHaveRun && !this.policy.repeatable) return false;
    if (failure instanceof Disconnected) return this.endpoint.reached || this.#mayHaveRun;
    const { code, status = 0 } = failure;
    if (code === BAD_RESPONSE) return status === 429 || GATEWAY_STATUSES.includes(status);
    return failure instanceof OverloadedError;
  }

  /** The clock starts at the first failure, since the cell may have been running for an hour. */
  #timeLeft(failure: Failure): number {
    const time = now();
    // A connection that was never made has not lasted, however long the try took.
    const lasted = !this.#stoppedShort(failure) && time - this.#lastSent > SETTLED;
    const newOutage = lasted && !(failure instanceof OverloadedError);
    if (this.#deadline === undefined || (newOutage && time - this.#began < this.policy.lifetime)) {
      this.#deadline = time + this.policy.retryFor;
    }
    return this.#deadline - time;
  }

  #unreachable({ message, cause }: Disconnected): UnreachableError {
    const where = `kernelboxd at ${this.endpoint.url} (${message})`;
    const advice = /certificate/.test(message)
      ? "If a private authority issued its certificate, start Node.js with NODE_EXTRA_CA_CERTS."
      : "Start it with `kernelboxd serve` (`make run` in a checkout), or set KERNELBOX_URL to where it runs.";
    if (!this.#mayHaveRun) {
      return new UnreachableError("unreachable", `Cannot reach ${where}. ${advice}`, undefined, { cause });
    }
    const detail = `Lost ${where}; the call may have run. Has the daemon stopped? ${advice}`;
    return new UnreachableError("connection_lost", detail, undefined, { cause });
  }
}
