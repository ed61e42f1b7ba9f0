// Checks that need programs from outside npm: `pnpm exec vitest run -c tooling/checks/vitest.config.ts`.

import { defineConfig } from "vitest/config";
import base from "../../vitest.config.ts";

export default defineConfig({
  ...base,
  test: { ...base.test, include: ["tooling/checks/*.check.ts"], fileParallelism: false },
});
