export const MIB = 2 ** 20;
export const GIB = 2 ** 30;

export const gib = (bytes: number): string => `${(bytes / GIB).toFixed(2)} GiB`;

export const sum = (values: readonly number[]): number =>
  values.reduce((total, value) => total + value, 0);
