/* Legacy virtio over PCI, polled. */
#include "guest.h"

#define RING_SIZE 256

enum { HAS_NEXT = 1, DEVICE_WRITES = 2 };

struct queue {
    struct { uint64_t address; uint32_t length; uint16_t flags, next; } descriptors[RING_SIZE];
    struct { uint16_t flags, index, ring[RING_SIZE]; } offered;
    volatile struct {
        uint16_t flags, index;
        struct { uint32_t id, length; } ring[RING_SIZE];
    } used __attribute__((aligned(PAGE_BYTES)));
};

/* Start the first device with this PCI id. Return its I/O port, or 0 if there is none. */
uint16_t virtio_start(uint32_t pci_id, struct queue *queues, int count);
void virtio_describe(struct queue *queue, uint16_t id, void *buffer, uint32_t length, int flags);
void virtio_offer(struct queue *queue, uint16_t id);
void virtio_notify(uint16_t device, int queue);
