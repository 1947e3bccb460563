/**
 * Runs jobs, each as soon as the cores that it keeps busy are free, and resolves when all have ended. A job is
 * `{ cores, run }`. Earlier jobs go first. One that wants more cores than there are runs alone.
 */
async function shareCores(jobs, cores) {
  const waiting = new Set(jobs);
  const running = new Set();
  let free = cores;
  const start = (job, share) => {
    waiting.delete(job);
    free -= share;
    const ending = job.run().then(() => {
      running.delete(ending);
      free += share;
    });
    running.add(ending);
  };
  while (waiting.size + running.size > 0) {
    for (const job of waiting) {
      const share = Math.min(job.cores, cores);
      if (share <= free) start(job, share);
    }
    await Promise.race(running);
  }
}

module.exports = { shareCores };
