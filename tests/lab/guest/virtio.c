#include "virtio.h"

enum { GUEST_FEATURES = 4, QUEUE_PAGE = 8, QUEUE_SELECT = 14, QUEUE_NOTIFY = 16, STATUS = 18 };
enum { ACKNOWLEDGE = 1, DRIVER = 2, DRIVER_OK = 4 };
enum { ANY_LAYOUT = 1 << 27, NO_INTERRUPT = 1 };

static uint32_t pci_read(int slot, int offset)
{
    port_write(uint32_t, 0xCF8, 1u << 31 | slot << 11 | offset);
    return port_read(uint32_t, 0xCFC);
}

uint16_t virtio_start(uint32_t pci_id, struct queue *queues, int count)
{
    int slot = 0;

    while (pci_read(slot, 0x00) != pci_id)
        if (++slot == 32)
            return 0;
    uint16_t device = pci_read(slot, 0x10) & ~3u;
    uint32_t command = pci_read(slot, 0x04);
    port_write(uint32_t, 0xCFC, command | 0x5);     /* I/O ports and bus mastering */

    port_write(uint8_t, device + STATUS, 0);
    port_write(uint8_t, device + STATUS, ACKNOWLEDGE | DRIVER);
    port_write(uint32_t, device + GUEST_FEATURES, ANY_LAYOUT);
    for (int which = 0; which < count; which++) {
        queues[which].offered.flags = NO_INTERRUPT;
        port_write(uint16_t, device + QUEUE_SELECT, which);
        port_write(uint32_t, device + QUEUE_PAGE, (uint32_t)&queues[which] / PAGE_BYTES);
    }
    port_write(uint8_t, device + STATUS, ACKNOWLEDGE | DRIVER | DRIVER_OK);
    return device;
}

void virtio_describe(struct queue *queue, uint16_t id, void *buffer, uint32_t length, int flags)
{
    queue->descriptors[id].address = (uint32_t)buffer;
    queue->descriptors[id].length = length;
    queue->descriptors[id].flags = flags;
    queue->descriptors[id].next = id + 1;
}

void virtio_offer(struct queue *queue, uint16_t id)
{
    queue->offered.ring[queue->offered.index % RING_SIZE] = id;
    barrier();
    queue->offered.index++;
}

void virtio_notify(uint16_t device, int queue)
{
    port_write(uint16_t, device + QUEUE_NOTIFY, queue);
}
