/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Returns a trigger for a task that must not overlap itself. Any number of
 * triggers during a run, or the pause after it, cause one more run.
 * @param {() => Promise<void> | void} task
 * @param {number} pauseMilliseconds
 */
export function coalesced(task, pauseMilliseconds) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        await task();
        await sleep(pauseMilliseconds);
      }
    } finally {
      running = false;
    }
  };
}
