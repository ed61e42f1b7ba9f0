// The choice of the CUDA compiler, on machines whose programs are small scripts.

import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { chooseCompiler } from "../src/ship/nvcc.ts";

const nvccScript = (version, newest = 120) =>
  `[ "$1" = --version ] && echo "release, V${version}" || printf 'sm_%s\\n' 80 86 89 90 ${newest}`;

function choose({ card = "", nvcc = "", online = true, ...env }) {
  const cache = fs.mkdtempSync(join(tmpdir(), "moraine-nvcc-"));
  onTestFinished(() => fs.rmSync(cache, { recursive: true }));
  const put = (name, script) =>
    fs.writeFileSync(join(cache, name), `#!/bin/sh\n${script}`, { mode: 0o755 });
  if (card) put("nvidia-smi", `echo '${card}'`);
  if (nvcc) put("nvcc", nvcc);
  put("wheel", nvccScript("13.0.88"));
  const install = `while [ $1 != --target ]; do shift; done
    /bin/mkdir -p $2/nvidia/cu13/bin && /bin/mv ${cache}/wheel $2/nvidia/cu13/bin/nvcc`;
  put("python3", online ? install : "exit 1");
  const said = [];
  const host = { env: { PATH: cache, ...env }, cache, say: (line) => said.push(line) };
  const choice = chooseCompiler(host);
  expect(chooseCompiler({ ...host, say() {} })).toEqual(choice); // with nothing left to fetch
  const source = choice && (choice.nvcc.includes("cu13") ? "fetched" : "installed");
  return { source, ...choice, said: said.join("\n") };
}

const RTX_50 = "12.0, 590.44";

test.for([
  [{}, undefined, /CPU only.*no RTX 30/],
  [{ card: "7.5, 590.44" }, undefined, /CPU only/],
  [{ card: RTX_50, MORAINE_FETCH_NVCC: "0" }, undefined, /MORAINE_FETCH_NVCC is 0/],
  [{ nvcc: nvccScript("12.4.131", 90) }, "installed", /^$/],
  [{ card: "8.9, 550.54", nvcc: nvccScript("12.4.131", 90) }, "installed", /^$/],
  [{ card: "8.9, 590.44", nvcc: nvccScript("13.2.51") }, "installed", /^$/],
  [{ card: RTX_50, nvcc: nvccScript("13.2.86") }, "installed", /^$/],
  [{ card: RTX_50 }, "fetched", /^Fetching/],
  [{ card: RTX_50, nvcc: nvccScript("12.4.131", 90) }, "fetched", /does not know sm_120/],
  [{ card: RTX_50, nvcc: nvccScript("13.2.78") }, "fetched", /miscompile/],
  [{ card: "8.6, 590.44", nvcc: nvccScript("11.8.89", 90) }, "fetched", /older than 12/],
  [{ nvcc: nvccScript("13.1.80"), MORAINE_FETCH_NVCC: "1" }, "fetched", /^Fetching/],
  [{ MORAINE_CUDA_ARCHS: "86" }, "fetched", /^Fetching/],
])("machine %# gets the right compiler", ([machine, source, said]) => {
  expect(choose(machine)).toMatchObject({ source, said: expect.stringMatching(said) });
});

test("it compiles for the machine's cards, and to PTX for one that is too new", () => {
  expect(choose({ card: `${RTX_50}\n8.6, 590.44` })).toMatchObject({
    machineCode: [120, 86],
    ptx: [],
  });
  expect(choose({ card: "14.0, 700.1" })).toMatchObject({ machineCode: [90], ptx: [80, 90] });
});

test.for([
  [{ card: RTX_50, online: false }, /needs the network.*MORAINE_FETCH_NVCC=0/],
  [{ card: "8.9, 550.54", nvcc: nvccScript("13.0.88") }, /driver is 550; install 580/],
  [{ MORAINE_FETCH_NVCC: "yes" }, /must be 1 or 0/],
  [{ MORAINE_CUDA_ARCHS: "sm_86" }, /a list such as/],
])("machine %# is told what to do", ([machine, message]) => {
  expect(() => choose(machine)).toThrow(message);
});
