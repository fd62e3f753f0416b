/**
 * Draws z for a seed as NumPy's RandomState(seed).randn(length) does: from the Mersenne Twister
 * (Matsumoto and Nishimura, 1998), by Marsaglia's polar method.
 * @param {number} seed
 * @param {number} length
 */
export function latentOf(seed, length) {
  const state = new Uint32Array(624);
  state[0] = seed;
  for (let i = 1; i < 624; i++) state[i] = Math.imul(1812433253, state[i - 1] ^ (state[i - 1] >>> 30)) + i;

  let index = 0;
  function word() {
    const next = (index + 1) % 624;
    const joined = (state[index] & 0x80000000) | (state[next] & 0x7fffffff);
    let y = state[(index + 397) % 624] ^ (joined >>> 1) ^ (joined & 1 ? 0x9908b0df : 0);
    state[index] = y;
    index = next;
    y ^= y >>> 11;
    y ^= (y << 7) & 0x9d2c5680;
    y ^= (y << 15) & 0xefc60000;
    return (y ^ (y >>> 18)) >>> 0;
  }
  const uniform = () => ((word() >>> 5) * 2 ** 26 + (word() >>> 6)) / 2 ** 52 - 1;

  const z = [];
  while (z.length < length) {
    const [x, y] = [uniform(), uniform()];
    const square = x * x + y * y;
    const factor = Math.sqrt((-2 * Math.log(square)) / square);
    if (square > 0 && square < 1) z.push(factor * y, factor * x);
  }
  return z.slice(0, length);
}
