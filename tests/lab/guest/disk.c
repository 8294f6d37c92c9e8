/* Reads from virtio-blk: a batch at each call, once the last batch has finished. */
#include "virtio.h"

#define VIRTIO_BLK_PCI_ID 0x10011AF4
#define READS 96
#define SECTOR_BYTES 512

static struct queue queue;
static struct { uint32_t type, reserved; uint64_t sector; } headers[READS];
static uint8_t data_and_status[READS][SECTOR_BYTES + 1];
static uint16_t device;

void disk_read(void)
{
    if (!device)
        device = virtio_start(VIRTIO_BLK_PCI_ID, &queue, 1);
    if (queue.used.index != queue.offered.index)
        return;
    for (int i = 0; i < READS; i++) {
        headers[i].sector = i;
        virtio_describe(&queue, 2 * i, &headers[i], sizeof headers[i], HAS_NEXT);
        virtio_describe(&queue, 2 * i + 1, data_and_status[i], SECTOR_BYTES + 1, DEVICE_WRITES);
        virtio_offer(&queue, 2 * i);
    }
    virtio_notify(device, 0);
}
