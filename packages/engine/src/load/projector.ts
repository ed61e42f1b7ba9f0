// Finds and opens a model's image projector.

import { readdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { GgufError, type GgufModel, openGguf } from "@moraine/gguf";
import { EngineError } from "../errors.ts";
import { pictureTokenOf } from "../model/describe.ts";
import { describeEncoder } from "../model/encoder.ts";
import { Hyperparameters } from "../model/hyperparameters.ts";
import { widthOf } from "../model/parts/common.ts";
import type { RuntimeOptions } from "../options.ts";

/** The model was trained in the first, and the second is as good. */
const PREFERRED = [/bf16/i, /f16/i, /./];

async function projectorsIn(folder: string): Promise<string[]> {
  const all = await readdir(folder).catch(() => []);
  const names = all.filter((name) => /mmproj.*\.gguf$/i.test(name)).sort();
  const ordered = new Set(PREFERRED.flatMap((kind) => names.filter((name) => kind.test(name))));
  return Array.from(ordered, (name) => join(folder, name));
}

/** Two generations of a model have the same shapes, and only their names tell them apart. */
function checkNames(model: GgufModel, projector: GgufModel): void {
  const names = [model, projector].map(({ metadata }) => metadata.get("general.name"));
  const [own, other] = names.map((name) =>
    typeof name === "string" ? name.toLowerCase().replace(/[^a-z\d]/g, "") : "",
  );
  if (own.includes(other) || other.includes(own)) return;
  const problem = `${projector.files[0]} names another model; to use it all the same, give it to --mmproj`;
  throw new EngineError("bad-model", problem);
}

/** Published folders keep a large model one level below its projector. */
async function findBeside(model: GgufModel, notes: string[]): Promise<GgufModel | undefined> {
  const folder = dirname(model.files[0]);
  const folders = [folder, dirname(folder)];
  const refusals = [];
  for (const path of (await Promise.all(folders.map(projectorsIn))).flat()) {
    let projector: GgufModel | undefined;
    try {
      projector = await openGguf(path);
      describeEncoder(projector, widthOf(new Hyperparameters(model)));
      checkNames(model, projector);
      notes.push(`Pictures are read with ${path}.`);
      return projector;
    } catch (error) {
      await projector?.close();
      if (!(error instanceof EngineError || error instanceof GgufError)) throw error;
      refusals.push(`Pictures are not read: ${error.message}.`);
    }
  }
  notes.push(...refusals.slice(0, 1));
  return undefined;
}

/** `notes` hears what was found, or why it goes unused. */
export async function openProjector(
  model: GgufModel,
  { mmproj = "auto", imageMaxTokens }: RuntimeOptions,
  notes: string[],
): Promise<GgufModel | undefined> {
  if (mmproj !== "auto" && mmproj !== "off") return await openGguf(mmproj);
  const looks = mmproj === "auto" && pictureTokenOf(model) !== undefined;
  const projector = looks ? await findBeside(model, notes) : undefined;
  if (!projector && imageMaxTokens)
    notes.push("Without a projector, --image-max-tokens does nothing.");
  return projector;
}
