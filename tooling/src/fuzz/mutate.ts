// Makes one case: a damaged model, the same for the same seed and number. Most changes keep each
// container valid, so that they reach the engine's checks and not only the reader's.

import type { Sample, SampleFile } from "./corpus.ts";
import { changeBytes, changeMetadata, changeTensor } from "./damage.ts";
import { Dice } from "./dice.ts";

interface Mutant {
  readonly sample: Sample;
  /** What was done to it, for a report. */
  readonly changes: readonly string[];
}

type Change = (dice: Dice, sample: Sample, corpus: readonly Sample[]) => string;

const copyOf = ({ name, metadata, tensors }: SampleFile): SampleFile => ({
  name,
  metadata: new Map(metadata),
  tensors: [...tensors],
});

function inOneFile(damage: (dice: Dice, file: SampleFile) => string): Change {
  return (dice, { files }) => {
    const file = dice.pick(files);
    return `${file.name}: ${damage(dice, file)}`;
  };
}

function pickTwo(dice: Dice, files: readonly SampleFile[]): [SampleFile, SampleFile] {
  const first = dice.pick(files);
  return [first, dice.pick(files.filter((file) => file !== first))];
}

const loseFile: Change = (dice, { files }) => {
  const file = dice.pick(files);
  const { name } = file;
  file.name += ".partial";
  return `lost ${name}`;
};

const swapFiles: Change = (dice, { files }) => {
  const [a, b] = pickTwo(dice, files);
  [a.name, b.name] = [b.name, a.name];
  return `swapped ${a.name} and ${b.name}`;
};

/** As when shards of two releases meet in a folder, or a draft block is another model's. */
const takeForeignFile: Change = (dice, { files }, corpus) => {
  const index = dice.below(files.length);
  const { name } = files[index];
  const all = corpus.flatMap((sample) => sample.files);
  const namesakes = all.filter((file) => file.name === name);
  const foreign = dice.pick(namesakes.length > 1 && dice.below(4) > 0 ? namesakes : all);
  files[index] = { ...copyOf(foreign), name };
  return `${name} is file ${all.indexOf(foreign)} of the corpus`;
};

const moveTensor: Change = (dice, { files }) => {
  const [from, to] = pickTwo(dice, files);
  const strays = from.tensors.filter(({ name }) => !to.tensors.some((own) => own.name === name));
  if (strays.length === 0) return "no tensor to move";
  const tensor = dice.pick(strays);
  const isCopy = dice.below(2) === 0;
  to.tensors.push(tensor);
  if (!isCopy) from.tensors.splice(from.tensors.indexOf(tensor), 1);
  return `${isCopy ? "copied" : "moved"} ${tensor.name} to ${to.name}`;
};

const nameOtherFile: Change = (dice, sample) => {
  const role = dice.pick(["model", "draft", "mmproj"] as const);
  sample[role] = dice.pick(sample.files).name;
  return `the ${role} is ${sample[role]}`;
};

const FILE_CHANGES = [changeMetadata, changeMetadata, changeTensor].map(inOneFile);
const SET_CHANGES = [
  loseFile,
  swapFiles,
  takeForeignFile,
  takeForeignFile,
  moveTensor,
  nameOtherFile,
];

function chooseChanges(dice: Dice, { files }: Sample): Change[] {
  if (dice.below(3) === 0) return [inOneFile(changeBytes)];
  const kinds = files.length > 1 ? [FILE_CHANGES, FILE_CHANGES, SET_CHANGES] : [FILE_CHANGES];
  return Array.from({ length: dice.pick([1, 1, 1, 2, 3]) }, () => dice.pick(dice.pick(kinds)));
}

export function mutate(corpus: readonly Sample[], seed: number, index: number): Mutant {
  const dice = new Dice(`${seed} ${index}`);
  const sound = dice.pick(corpus);
  const cacheSlots = dice.below(4) === 0 ? 4 : undefined;
  const sample = { ...sound, files: sound.files.map(copyOf), cacheSlots };
  const changes = chooseChanges(dice, sample).map((change) => change(dice, sample, corpus));
  return { sample, changes };
}
