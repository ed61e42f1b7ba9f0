// The process around the command line.

import { runProgram } from "./program.ts";

// A reader such as `head` has seen enough.
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE") console.error(`error: cannot write the output: ${error.message}`);
  process.exit(error.code === "EPIPE" ? 0 : 1);
});

// Losing the log is no reason to drop a reply, or a server's requests.
process.stderr.on("error", () => {});

process.exitCode = await runProgram(process.argv.slice(2), process);
