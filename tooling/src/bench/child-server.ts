// `moraine serve` in a process of its own, run from source on a free loopback port.

import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const MAIN = fileURLToPath(new URL("../../../packages/server/src/cli/main.ts", import.meta.url));

export interface ChildServer extends AsyncDisposable {
  url: string;
  child: ChildProcess;
  /** Its exit code, or the signal that killed it. */
  exited: Promise<number | string>;
}

export async function startChildServer(args: readonly string[] = []): Promise<ChildServer> {
  const node = ["--conditions=@moraine/source", "--import=tsx"];
  const child = spawn(
    process.execPath,
    [...node, MAIN, "serve", "--no-config", "--port", "0", ...args],
    {
      stdio: ["ignore", "inherit", "pipe"],
      env: { ...process.env, MORAINE_API_KEY: undefined },
    },
  );
  const exited = once(child, "close").then(([code, signal]) => (code ?? signal) as number | string);
  const url = await new Promise<string>((resolve, reject) => {
    let lastLines: string[] = [];
    createInterface(child.stderr).on("line", (line) => {
      lastLines = [...lastLines.slice(-20), line];
      const address = /^Serving .* at (http:\S+)$/.exec(line)?.[1];
      if (address) resolve(address);
      if (line.includes("error")) console.error(`server: ${line}`);
    });
    void exited.then(() => reject(new Error(`the server has ended:\n${lastLines.join("\n")}`)));
  });
  const stop = async (): Promise<void> => {
    child.kill("SIGTERM");
    await exited;
  };
  return { url, child, exited, [Symbol.asyncDispose]: stop };
}
