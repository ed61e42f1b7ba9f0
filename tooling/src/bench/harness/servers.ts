// Moraine's server or llama.cpp's, in a process of its own and on a free loopback port.

import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const MAIN = fileURLToPath(new URL("../../../../packages/server/src/cli/main.ts", import.meta.url));
/** Each logs this once its model is loaded. */
const READY = /(?:^Serving .* at|listening on) (http:\/\/127\.0\.0\.1:\d+)/;

export interface ChildServer extends AsyncDisposable {
  url: string;
  child: ChildProcess;
  /** Its exit code, or the signal that killed it. */
  exited: Promise<number | string>;
  /** Disposing of it kills it, which is quicker. */
  stop(): Promise<void>;
}

export interface Launch {
  env?: NodeJS.ProcessEnv;
  /** After so many seconds it is killed. */
  limit?: number;
  onSpawn?: (pid: number | undefined) => void;
}

async function start(command: string, args: readonly string[], { env, limit, onSpawn }: Launch) {
  const child = spawn(command, [...args, "--host", "127.0.0.1", "--port", "0"], {
    stdio: ["ignore", "pipe", "pipe"],
    env: { ...process.env, MORAINE_API_KEY: undefined, ...env },
    timeout: limit && Math.ceil(1000 * limit),
    killSignal: "SIGKILL",
  });
  onSpawn?.(child.pid);
  const exited = once(child, "close").then(([code, signal]) => (code ?? signal) as number | string);
  const url = await new Promise<string>((resolve, reject) => {
    let lastLines: string[] = [];
    const read = (line: string): void => {
      lastLines = [...lastLines.slice(-12), line.slice(0, 200)];
      const address = READY.exec(line)?.[1];
      if (address) resolve(address);
      if (/\berror\b/.test(line)) console.error(`server: ${line}`);
    };
    for (const output of [child.stdout, child.stderr]) createInterface(output).on("line", read);
    exited.then(
      (end) => reject(new Error([`the server ended with ${end}`, ...lastLines].join("\n    "))),
      reject,
    );
  });
  const end = async (signal: NodeJS.Signals): Promise<void> => {
    child.kill(signal);
    await exited;
  };
  return {
    url,
    child,
    exited,
    stop: () => end("SIGTERM"),
    [Symbol.asyncDispose]: () => end("SIGKILL"),
  };
}

/** `moraine serve`, run from source. */
export function startMoraine(
  args: readonly string[] = [],
  launch: Launch = {},
): Promise<ChildServer> {
  const node = ["--conditions=@moraine/source", "--import=tsx"];
  return start(process.execPath, [...node, MAIN, "serve", "--no-config", ...args], launch);
}

export const startPeer = (
  server: string,
  args: readonly string[],
  launch: Launch = {},
): Promise<ChildServer> => start(server, args, launch);
