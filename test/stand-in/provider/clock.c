// The lock, and the thread that does what a card does in its own time.
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "stand-in.h"

static const uint64_t kSecond = 1000000000;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(Alarms, QueuePair) alarms;
static uint64_t nextAlarm = UINT64_MAX;

int lock(void) { return pthread_mutex_lock(&mutex); }

void unlock(const int* guard) {
  (void)guard;
  pthread_mutex_unlock(&mutex);
}

uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

// An alarm can set and cancel others, so this works from a list of its own.
static void ringAlarms(void) {
  struct Alarms unseen = alarms;
  if (!LIST_EMPTY(&unseen)) LIST_FIRST(&unseen)->alarmLink.le_prev = &LIST_FIRST(&unseen);
  LIST_INIT(&alarms);
  nextAlarm = UINT64_MAX;
  for (const uint64_t time = now(); !LIST_EMPTY(&unseen);) {
    struct QueuePair* queuePair = LIST_FIRST(&unseen);
    const bool due = queuePair->alarmTime <= time;
    setAlarm(queuePair, due ? 0 : queuePair->alarmTime);
    if (due) onAlarm(queuePair);
  }
}

static void* keepTime(void* unused) {
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, NULL);
  LOCKED;
  for (;;) {
    ringAlarms();
    const struct timespec until = {(time_t)(nextAlarm / kSecond), (long)(nextAlarm % kSecond)};
    pthread_cond_clockwait(&changed, &mutex, CLOCK_MONOTONIC, &until);
  }
  return unused;
}

void setAlarm(struct QueuePair* queuePair, uint64_t time) {
  static bool running = false;
  if (queuePair->alarmTime != 0) LIST_REMOVE(queuePair, alarmLink);
  queuePair->alarmTime = time;
  if (time == 0) return;
  LIST_INSERT_HEAD(&alarms, queuePair, alarmLink);
  if (time >= nextAlarm) return;
  nextAlarm = time;
  pthread_t thread;
  if (!running && pthread_create(&thread, NULL, keepTime, NULL) != 0) abort();
  running = true;
  pthread_cond_signal(&changed);
}
