module github.com/locker/locker/bench/peers

go 1.26.0

require github.com/locker/locker v0.0.0-00010101000000-000000000000

replace github.com/locker/locker => ../..
