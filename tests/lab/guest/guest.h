#include <stdint.h>

#define PAGE_BYTES 4096
#define barrier() __asm__ volatile("" ::: "memory")

/* The register's width, and so the instruction, follows from the type. */
#define port_write(type, port, value) \
    __asm__ volatile("out %0, %1" : : "a"((type)(value)), "d"((uint16_t)(port)) : "memory")
#define port_read(type, port) \
    ({ \
        type value_; \
        __asm__ volatile("in %1, %0" : "=a"(value_) : "d"((uint16_t)(port)) : "memory"); \
        value_; \
    })

void disk_read(void);
void net_start(void);
void net_answer_pings(void);
