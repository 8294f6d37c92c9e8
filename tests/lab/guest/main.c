/*
 * The lab's guest. Linux takes minutes to boot inside an emulated host, and this takes seconds.
 *
 * It fills some RAM with a pattern and keeps checking it, answers pings, and either sleeps between
 * timer ticks, spins always or in bursts, or reads its disk. Its command line is
 * "<MiB to fill> <idle|spin|burst|disk>". On the serial port it says READY once, CHECKED after each
 * pass over its RAM, and CORRUPT for a page that lost its pattern.
 */
#include "guest.h"

#define FILLED_RAM (16u << 20)
#define PAGES_CHECKED_PER_TICK 128
#define TIMER_VECTOR 32
#define TICKS_PER_BURST 36

volatile uint32_t ticks;
extern void on_timer(void);

static void say(const char *text)
{
    for (; *text; text++)
        port_write(uint8_t, 0x3F8, *text);
}

/* The BIOS leaves the timer running at 18 Hz. Route its interrupt to us and mask the others. */
static void start_timer(void)
{
    static struct { uint16_t low, segment, flags, high; } gates[TIMER_VECTOR + 8];
    struct __attribute__((packed)) { uint16_t limit; void *base; } table = {sizeof gates - 1, gates};

    for (int vector = TIMER_VECTOR; vector < TIMER_VECTOR + 8; vector++) {
        gates[vector].low = (uint32_t)on_timer;
        gates[vector].high = (uint32_t)on_timer >> 16;
        gates[vector].segment = 0x08;
        gates[vector].flags = 0x8E00;
    }
    __asm__ volatile("lidt %0" : : "m"(table) : "memory");
    port_write(uint8_t, 0x20, 0x11);
    port_write(uint8_t, 0x21, TIMER_VECTOR);
    port_write(uint8_t, 0x21, 0x04);
    port_write(uint8_t, 0x21, 0x01);
    port_write(uint8_t, 0x21, 0xFE);
    __asm__ volatile("sti");
}

static volatile uint32_t *first_word(uint32_t page)
{
    return (uint32_t *)(FILLED_RAM + page * PAGE_BYTES);
}

static void check_some_pages(uint32_t pages)
{
    static uint32_t page;

    for (int i = 0; i < PAGES_CHECKED_PER_TICK; i++) {
        if (*first_word(page) != ~page)
            say("CORRUPT\n");
        page = (page + 1) % pages;
        if (page == 0)
            say("CHECKED\n");
    }
}

/* Return whether to spin now, which it does for two seconds at a time, in one of four. */
static int in_a_burst(void)
{
    static uint32_t draw, next_at;

    if (ticks >= next_at) {
        draw = (draw + (uint32_t)__builtin_ia32_rdtsc()) * 2654435761u;
        next_at = ticks + TICKS_PER_BURST;
    }
    return draw >> 30 == 0;
}

void guest_main(const char *line)
{
    uint32_t mib = 0;

    while (*line++ != ' ')      /* QEMU puts the kernel's path first */
        ;
    for (; *line != ' '; line++)
        mib = mib * 10 + (*line - '0');
    int spin = line[1] == 's', burst = line[1] == 'b', disk = line[1] == 'd';
    uint32_t pages = mib * (1 << 20) / PAGE_BYTES;

    for (uint32_t page = 0; page < pages; page++)
        *first_word(page) = ~page;
    net_start();
    start_timer();
    say("READY\n");

    for (;;) {
        for (uint32_t seen = ticks; seen == ticks;)
            if (!spin && !(burst && in_a_burst()))
                __asm__ volatile("hlt");
        net_answer_pings();
        if (disk)
            disk_read();
        check_some_pages(pages);
    }
}
