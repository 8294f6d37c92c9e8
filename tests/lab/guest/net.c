/* A polled driver for legacy virtio-net that answers ICMP echo requests to its MAC, for any IP. */
#include "virtio.h"

#define BUFFER_BYTES 2048
#define MAC_BYTES 6
#define MAC_REGISTER 20
#define VIRTIO_HEADER_BYTES 10
#define VIRTIO_NET_PCI_ID 0x10001AF4

enum { RECEIVE, TRANSMIT };

static struct queue queues[2];
static uint8_t buffers[2][RING_SIZE][BUFFER_BYTES];
static uint8_t mac[MAC_BYTES];
static uint16_t device;

static void offer(int which, uint16_t id, uint32_t length)
{
    int flags = which == RECEIVE ? DEVICE_WRITES : 0;

    virtio_describe(&queues[which], id, buffers[which][id], length, flags);
    virtio_offer(&queues[which], id);
}

void net_start(void)
{
    if (!(device = virtio_start(VIRTIO_NET_PCI_ID, queues, 2)))
        return;
    for (int i = 0; i < MAC_BYTES; i++)
        mac[i] = port_read(uint8_t, device + MAC_REGISTER + i);
    for (int id = 0; id < RING_SIZE; id++)
        offer(RECEIVE, id, BUFFER_BYTES);
    virtio_notify(device, RECEIVE);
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

    /* A bridge floods the first requests, and sends the rest to whoever answered last. */
    for (int i = 0; i < MAC_BYTES; i++)
        if (frame[i] != mac[i])
            return 0;
    if (frame[12] != 0x08 || frame[13] != 0x00 || ip[9] != 1 || icmp[0] != 8)
        return 0;
    exchange(frame, frame + MAC_BYTES, MAC_BYTES);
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

        if (has_room && make_reply(buffers[RECEIVE][id] + VIRTIO_HEADER_BYTES)) {
            exchange(buffers[RECEIVE][id] + VIRTIO_HEADER_BYTES,
                     buffers[TRANSMIT][reply] + VIRTIO_HEADER_BYTES, length - VIRTIO_HEADER_BYTES);
            offer(TRANSMIT, reply, length);
        }
        offer(RECEIVE, id, BUFFER_BYTES);
    }
    virtio_notify(device, TRANSMIT);
    virtio_notify(device, RECEIVE);
}
