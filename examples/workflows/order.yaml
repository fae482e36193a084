# An order saga. If a stage fails, or the run is cancelled, the stages before it are undone, the last first.
#
#   hostpool run create order --wait --input '{"id": "o-1", "cents": 4200, "address": "1 High Street"}'
#
# Without an address, shipping fails. An order of more than 100,000 cents waits for:
#
#   hostpool run signal RUN approve --payload true
id: order
description: Reserves, charges and ships an order, or leaves nothing of it behind.
input:
  type: object
  required: [id, cents]
  properties:
    id: {type: string}
    cents: {type: integer, minimum: 1}
    address: {type: string}
stages:
  - id: reserve
    with: '{"reservation": input.id}'
    exec: [sh, -c, 'read -r stock; echo "reserved $stock" >&2; printf "%s\n" "$stock"']
    undo:
      exec: [sh, -c, 'echo "released $(cat)" >&2']
  - id: approve
    if: input.cents > 100000
    signal: {timeout: 3d, default: false}
  # A stage that is skipped passes its input on, so only an order that was turned down has `false` here.
  - id: reject
    if: previous == false
    exec: [sh, -c, 'echo "the order was not approved" >&2; exit 65']
  # Give HOSTPOOL_IDEMPOTENCY_KEY to the payment provider, and a repeated attempt charges nothing.
  - id: charge
    with: input.cents
    exec: [sh, -c, 'read -r cents; echo "charged $cents" >&2; echo "{\"payment\": \"$HOSTPOOL_IDEMPOTENCY_KEY\", \"cents\": $cents}"']
    undo:
      with: previous.cents
      exec: [sh, -c, 'echo "refunded $(cat)" >&2']
      retry: {maxAttempts: 20}
  - id: ship
    with: input.?address
    call: ship-parcel
  - id: receipt
    with: '{"order": input.id, "cents": outputs.charge.cents}'
finally:
  - id: apologise
    if: run.status != "COMPLETED"
    with: input.id + " is " + run.status
    exec: [sh, -c, 'echo "told the customer $(cat)" >&2']
---
id: ship-parcel
description: Stands in for a warehouse.
stages:
  - id: send
    exec:
      - sh
      - -c
      - |
        read -r address
        [ "$address" != null ] || { echo "there is no address" >&2; exit 65; }
        echo "shipped to $address" >&2
