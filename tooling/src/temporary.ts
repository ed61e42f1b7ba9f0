import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** For `await using`, which deletes the folder with all that it holds. */
export async function temporaryFolder(name: string): Promise<AsyncDisposable & { path: string }> {
  const path = await mkdtemp(join(tmpdir(), `moraine-${name}-`));
  return { path, [Symbol.asyncDispose]: () => rm(path, { recursive: true }) };
}
