// What a command says and hears. Results go to stdout; logs and progress go to stderr.

import type { EventEmitter } from "node:events";
import type { Readable, Writable } from "node:stream";
import { SingleBar } from "cli-progress";

/** The parts of `process` that commands use. */
export interface Host extends Pick<EventEmitter, "on" | "off"> {
  stdin: Readable & { isTTY?: boolean; setRawMode?(raw: boolean): unknown };
  stdout: Writable & { isTTY?: boolean };
  stderr: Writable & { isTTY?: boolean };
}

/** Ends a command that has nothing more to say. It is also the reason of an interruption. */
export class Exit extends Error {
  constructor(readonly exitCode: number) {
    super(`exit code ${exitCode}`);
  }
}

/** Work that ends sooner never shows a bar. */
const BAR_DELAY_MILLISECONDS = 300;

const SIGNAL_EXIT_CODES = { SIGHUP: 129, SIGINT: 130, SIGTERM: 143, SIGBREAK: 149 };

export class Terminal {
  #bar: SingleBar | undefined;

  constructor(readonly host: Host) {}

  write(text: string): void {
    this.clearProgress();
    this.host.stdout.write(text);
  }

  print(line: string): void {
    this.write(`${line}\n`);
  }

  printJson(value: unknown): void {
    const exact = (_: string, item: unknown) =>
      typeof item !== "bigint"
        ? item
        : Number.isSafeInteger(Number(item))
          ? Number(item)
          : `${item}`;
    this.print(JSON.stringify(value, exact));
  }

  /** Writes text that is not part of the result, dimmed where that shows. */
  aside(text: string): void {
    this.clearProgress();
    const { stderr } = this.host;
    stderr.write(stderr.isTTY && !process.env.NO_COLOR ? `\x1b[2m${text}\x1b[22m` : text);
  }

  readonly log = (line: string): void => {
    this.clearProgress();
    this.host.stderr.write(`${line}\n`);
  };

  /** A callback that draws a bar, on a terminal only. Any other output clears the bar. */
  progress(label: string): (done: number, total: number) => void {
    let showAt: number | undefined;
    return (done, total) => {
      showAt ??= performance.now() + BAR_DELAY_MILLISECONDS;
      if (done >= total) return this.clearProgress();
      if (!this.host.stderr.isTTY || performance.now() < showAt) return;
      if (!this.#bar) {
        this.#bar = new SingleBar({
          stream: this.host.stderr,
          format: `${label} [{bar}] {percentage}%`,
          clearOnComplete: true,
          linewrap: true,
        });
        this.#bar.start(total, done);
      }
      this.#bar.update(done);
    };
  }

  clearProgress(): void {
    this.#bar?.stop();
    this.#bar = undefined;
  }

  /** Until it is disposed, Ctrl-C, Ctrl-Break, SIGTERM or a hang-up aborts its signal. A second signal kills. */
  interruption(): Disposable & { signal: AbortSignal } {
    const controller = new AbortController();
    const listeners = Object.entries(SIGNAL_EXIT_CODES).map(([name, exitCode]) => {
      const listener = (): void => {
        // A closing terminal and its shell both send SIGHUP, so its repeat must not cut the clean-up.
        for (const other of listeners) if (other.name !== "SIGHUP") other.stop();
        controller.abort(new Exit(exitCode));
      };
      this.host.on(name, listener);
      return { name, stop: (): void => void this.host.off(name, listener) };
    });
    const release = () => listeners.forEach(({ stop }) => stop());
    return { signal: controller.signal, [Symbol.dispose]: release };
  }
}
