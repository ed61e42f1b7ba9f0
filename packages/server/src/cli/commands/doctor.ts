// `moraine doctor`: what this build and this machine can do, and what to do about each problem.

import { execFile } from "node:child_process";
import { release, type } from "node:os";
import { promisify } from "node:util";
import { diagnose, type Diagnosis, type GpuDiagnosis } from "@moraine/engine";
import { Command } from "commander";
import { notNegative } from "../flags.ts";
import { formatBytes, formatTable } from "../format.ts";
import { Exit, type Terminal } from "../terminal.ts";

/** With a warning, models run, but slower than they could. A problem keeps a device from running. */
export interface Finding {
  subject: string;
  found: string;
  verdict: "ok" | "warning" | "problem";
  advice?: string;
}

const GIB = 2 ** 30;
/** Of the smallest file of Qwen3.8-Flash-Next. */
const EXPERT_BYTES = 34e9;
/** Between what 8 and 16 lanes of PCIe 3.0 carry, in bytes a second. */
const SLOW_LINK = 10e9;
const BUILD = 'run "pnpm build" on this machine';

export function doctorCommand(terminal: Terminal): Command {
  return new Command("doctor")
    .description("check the build, the driver, the GPU, the RAM and the link")
    .option("--pin-gib <n>", "how much RAM to try to pin (default: 40)", notNegative)
    .option("--json", "print the facts and the findings as JSON")
    .action(async ({ pinGib, json }: { pinGib?: number; json?: boolean }) => {
      using interruption = terminal.interruption();
      const onProgress = terminal.progress("Pinning RAM");
      const facts = await diagnose({ pinGib, onProgress, signal: interruption.signal });
      const driver = await driverVersion();
      const findings = judge(facts, driver);
      if (json)
        terminal.printJson({
          system: `${type()} ${release()}`,
          node: process.version,
          ...facts,
          driver,
          findings,
        });
      else terminal.print(formatFindings(findings));
      if (findings.some(({ verdict }) => verdict === "problem")) throw new Exit(1);
    });
}

async function driverVersion(): Promise<string | undefined> {
  const query = ["--query-gpu=driver_version", "--format=csv,noheader"];
  const reply = await promisify(execFile)("nvidia-smi", query, { timeout: 10_000 }).catch(() => {});
  return reply?.stdout.match(/^[\d.]+/)?.[0];
}

function warnIf(condition: boolean, subject: string, found: string, advice: string): Finding {
  return { subject, found, ...(condition ? { verdict: "warning", advice } : { verdict: "ok" }) };
}

function problem(subject: string, found: string, advice: string): Finding {
  return { subject, found, verdict: "problem", advice };
}

const freeOf = ({ free, total }: Diagnosis["ram"]): string =>
  `${formatBytes(free)} free of ${formatBytes(total)}`;

export function judge({ kernels, cpu, ram, gpu }: Diagnosis, driver?: string): Finding[] {
  return [
    judgeBuild(kernels, gpu),
    judgeCpu(cpu),
    warnIf(
      ram.free < EXPERT_BYTES,
      "RAM",
      freeOf(ram),
      "The experts of Qwen3.8-Flash-Next take 34 GB or more. With less, some are read from the " +
        'disk, so keep the model on a fast SSD; "moraine plan MODEL" shows what fits.',
    ),
    ...("error" in gpu ? [judgeAbsentGpu(gpu.error, driver)] : judgeGpu(gpu, driver)),
  ];
}

function judgeBuild(kernels: string[], gpu: Diagnosis["gpu"]): Finding {
  const rebuild = `${BUILD}, which fetches a CUDA compiler if it needs one.`;
  if (kernels.length === 0) {
    const finding = warnIf(true, "Build", "CPU only", `To use a GPU, ${rebuild}`);
    return "error" in gpu ? finding : { ...finding, verdict: "problem" };
  }
  const found = `CPU, and CUDA for ${kernels.join(", ")}`;
  if ("error" in gpu || !gpu.kernelError) return { subject: "Build", found, verdict: "ok" };
  const advice =
    `The driver refuses these kernels: ${gpu.kernelError}. ` +
    `Install driver 580 or later. If they were built for another card, ${rebuild}`;
  return problem("Build", found, advice);
}

function judgeCpu(cpu: Diagnosis["cpu"]): Finding {
  if ("error" in cpu) {
    const advice = `The addon may be for another processor or C library. In a checkout, ${BUILD}.`;
    return problem("CPU", cpu.error, advice);
  }
  return warnIf(
    cpu.instructionSets[0] === "portable",
    "CPU",
    `${cpu.threads} threads; kernels for ${cpu.instructionSets.join(", ")}`,
    "Without AVX2 the CPU's kernels are slow. In a virtual machine, pass the host's CPU through.",
  );
}

function judgeAbsentGpu(error: string, driver?: string): Finding {
  if (driver) {
    const advice =
      `Driver ${driver} is installed. Check CUDA_VISIBLE_DEVICES and other programs' use of ` +
      "the GPU. After updating the driver, reboot.";
    return problem("GPU", error, advice);
  }
  const advice =
    "Models will run on the CPU. With an NVIDIA GPU, install driver 580 or later; " +
    'start a container with "--gpus all".';
  return warnIf(true, "GPU", error, advice);
}

function judgeGpu(gpu: GpuDiagnosis, driver = "loaded; no nvidia-smi to tell its version") {
  const { name, computeCapability, vram, pinning, link } = gpu;
  const card = `${name}, compute capability ${(computeCapability / 10).toFixed(1)}`;
  const rate = (bytesPerSecond: number) => `${(bytesPerSecond / 1e9).toFixed(1)} GB/s`;
  const pinAdvice =
    "Experts in RAM that is not pinned go to the CPU, which costs speed. Windows pins about half of " +
    "its RAM at most, and WSL2 may pin far less. Under WSL2, also keep the model out of /mnt/c.";
  const refused = pinning.pinned < pinning.tried;
  return [
    { subject: "Driver", found: driver, verdict: "ok" },
    computeCapability < 80
      ? problem("GPU", card, "Moraine needs 8.0 or later (RTX 30, A100). Use --device cpu.")
      : { subject: "GPU", found: card, verdict: "ok" },
    warnIf(
      vram.total - vram.free > 2 * GIB,
      "VRAM",
      freeOf(vram),
      "Other programs hold VRAM that could cache experts. nvidia-smi lists them.",
    ),
    warnIf(
      refused,
      "Pinning",
      `${formatBytes(pinning.pinned)}, ${refused ? "then the system refused" : "all that was tried"}`,
      pinAdvice,
    ),
    link
      ? warnIf(
          link.toDevice < SLOW_LINK,
          "Link",
          `${rate(link.toDevice)} to the GPU, ${rate(link.toHost)} back`,
          "The link limits how fast prompts are read. Put the card in a slot with 16 lanes, " +
            "and check the slot's PCIe generation in the firmware.",
        )
      : problem("Link", "not timed: no RAM can be pinned", pinAdvice),
  ] satisfies Finding[];
}

function formatFindings(findings: Finding[]): string {
  const rows = findings.map(({ verdict, subject, found }) => [verdict, subject, found]);
  const notes = findings.flatMap(({ subject, advice }) => (advice ? `${subject}: ${advice}` : []));
  return [formatTable(rows, "lll"), ...notes].join("\n\n");
}
