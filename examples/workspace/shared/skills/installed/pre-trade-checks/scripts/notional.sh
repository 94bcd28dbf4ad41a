#!/bin/sh
# Prints an order's notional value: notional.sh QUANTITY PRICE
awk -v quantity="$1" -v price="$2" 'BEGIN { printf "%.2f\n", quantity * price }'
