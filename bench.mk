# make bench                                        every load, beside tcpdump and tshark
# make bench BENCH='-scale 0.1 -keep /tmp/l storm'  see `go run ./internal/load/bench -h`
.PHONY: bench bench-tenfold

bench:
	$(MAKE)
	go run ./internal/load/bench $(BENCH)

bench-tenfold:
	$(MAKE) bench BENCH='-tenfold -tshark=false $(BENCH)'
