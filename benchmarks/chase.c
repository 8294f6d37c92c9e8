/*
 * The reference for the probe: a chase over as many evicted lines, compiled for the purpose.
 * It prints nanoseconds for a load, once for each round.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#define LINES 100000
#define SLOT_WORDS 64
#define EVICT_BYTES (256ul << 20)
#define ROUNDS 7

static void *huge_pages(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        exit(1);
    madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

static double now_ns(void)
{
    struct timespec time;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(void)
{
    static size_t order[LINES];
    volatile size_t *words = huge_pages(64 << 20);
    volatile char *evictor = huge_pages(EVICT_BYTES);

    for (size_t slot = 0; slot < LINES; slot++) {
        size_t other = random() % (slot + 1);

        order[slot] = order[other];
        order[other] = slot * SLOT_WORDS + random() % 8 * 8;
    }
    for (size_t slot = 0; slot < LINES; slot++)
        words[order[slot]] = order[(slot + 1) % LINES];

    for (int round = 0; round < ROUNDS; round++) {
        for (size_t byte = 0; byte < EVICT_BYTES; byte += 64)
            evictor[byte] = round;
        size_t index = order[0];
        double start = now_ns();
        for (size_t step = 0; step < LINES; step++)
            index = words[index];
        printf("%f\n", (now_ns() - start) / LINES);
    }
    return 0;
}
