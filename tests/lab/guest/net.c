/* A polled driver for legacy virtio-net that answers ICMP echo requests, whatever their address. */
#include "guest.h"

#define RING_SIZE 256
#define BUFFER_BYTES 2048
#define VIRTIO_HEADER_BYTES 10
#define VIRTIO_NET_PCI_ID 0x10001AF4

enum { RECEIVE, TRANSMIT };
enum { GUEST_FEATURES = 4, QUEUE_PAGE = 8, QUEUE_SELECT = 14, QUEUE_NOTIFY = 16, STATUS = 18 };
enum { ACKNOWLEDGE = 1, DRIVER = 2, DRIVER_OK = 4 };
enum { ANY_LAYOUT = 1 << 27, DEVICE_WRITES = 2, NO_INTERRUPT = 1 };

static struct queue {
    struct { uint64_t address; uint32_t length; uint16_t flags, next; } descriptors[RING_SIZE];
    struct { uint16_t flags, index, ring[RING_SIZE]; } offered;
    volatile struct {
        uint16_t flags, index;
        struct { uint32_t id, length; } ring[RING_SIZE];
    } used __attribute__((aligned(PAGE_BYTES)));
    uint8_t buffers[RING_SIZE][BUFFER_BYTES];
} queues[2];

static uint16_t device;

static uint32_t pci_read(int slot, int offset)
{
    port_write(uint32_t, 0xCF8, 1u << 31 | slot << 11 | offset);
    return port_read(uint32_t, 0xCFC);
}

static void offer(int which, uint16_t id, uint32_t length)
{
    struct queue *queue = &queues[which];

    queue->descriptors[id].address = (uint32_t)queue->buffers[id];
    queue->descriptors[id].length = length;
    queue->descriptors[id].flags = which == RECEIVE ? DEVICE_WRITES : 0;
    queue->offered.ring[queue->offered.index % RING_SIZE] = id;
    barrier();
    queue->offered.index++;
}

void net_start(void)
{
    int slot = 0;

    while (pci_read(slot, 0x00) != VIRTIO_NET_PCI_ID)
        if (++slot == 32)
            return;
    device = pci_read(slot, 0x10) & ~3u;
    uint32_t command = pci_read(slot, 0x04);
    port_write(uint32_t, 0xCFC, command | 0x5);     /* I/O ports and bus mastering */

    port_write(uint8_t, device + STATUS, 0);
    port_write(uint8_t, device + STATUS, ACKNOWLEDGE | DRIVER);
    port_write(uint32_t, device + GUEST_FEATURES, ANY_LAYOUT);
    for (int which = RECEIVE; which <= TRANSMIT; which++) {
        queues[which].offered.flags = NO_INTERRUPT;
        port_write(uint16_t, device + QUEUE_SELECT, which);
        port_write(uint32_t, device + QUEUE_PAGE, (uint32_t)&queues[which] / PAGE_BYTES);
    }
    for (int id = 0; id < RING_SIZE; id++)
        offer(RECEIVE, id, BUFFER_BYTES);
    port_write(uint8_t, device + STATUS, ACKNOWLEDGE | DRIVER | DRIVER_OK);
    port_write(uint16_t, device + QUEUE_NOTIFY, RECEIVE);
}

static void exchange(uint8_t *one, uint8_t *other, int bytes)
{
    for (int i = 0; i < bytes; i++) {
        uint8_t kept = one[i];
        one[i] = other[i];
        other[i] = kept;
    }
}

/* Turn an echo request into its reply, in place. Return whether the frame was one. */
static int make_reply(uint8_t *frame)
{
    uint8_t *ip = frame + 14, *icmp = ip + 20;

    if (frame[12] != 0x08 || frame[13] != 0x00 || ip[9] != 1 || icmp[0] != 8)
        return 0;
    exchange(frame, frame + 6, 6);
    exchange(ip + 12, ip + 16, 4);
    icmp[0] = 0;
    uint32_t checksum = (icmp[2] << 8 | icmp[3]) + (8 << 8);
    checksum += checksum >> 16;
    icmp[2] = checksum >> 8;
    icmp[3] = checksum;
    return 1;
}

void net_answer_pings(void)
{
    static uint16_t handled;
    struct queue *in = &queues[RECEIVE], *out = &queues[TRANSMIT];
    uint16_t arrived = in->used.index;

    if (handled == arrived)
        return;
    barrier();
    for (; handled != arrived; handled++) {
        uint32_t id = in->used.ring[handled % RING_SIZE].id;
        uint32_t length = in->used.ring[handled % RING_SIZE].length;
        uint16_t reply = out->offered.index % RING_SIZE;
        int has_room = (uint16_t)(out->offered.index - out->used.index) < RING_SIZE;

        if (has_room && make_reply(in->buffers[id] + VIRTIO_HEADER_BYTES)) {
            exchange(in->buffers[id] + VIRTIO_HEADER_BYTES,
                     out->buffers[reply] + VIRTIO_HEADER_BYTES, length - VIRTIO_HEADER_BYTES);
            offer(TRANSMIT, reply, length);
        }
        offer(RECEIVE, id, BUFFER_BYTES);
    }
    port_write(uint16_t, device + QUEUE_NOTIFY, TRANSMIT);
    port_write(uint16_t, device + QUEUE_NOTIFY, RECEIVE);
}
