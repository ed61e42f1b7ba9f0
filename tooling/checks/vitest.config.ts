// Checks that need a registry or programs from outside npm, or are slow. Run some by name:
// `pnpm exec vitest run -c tooling/checks/vitest.config.ts NAME`.

import { defineConfig } from "vitest/config";
import base from "../../vitest.config.ts";

export default defineConfig({
  ...base,
  test: { ...base.test, include: ["tooling/checks/*.check.ts"], fileParallelism: false },
});
