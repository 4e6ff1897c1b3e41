// This program is built inside the released tree. It opens the peer that its
// argument describes in JSON, and serves it on the loopback address that it prints.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net"
	"os"

	"github.com/locker/locker/test/compat/peer"
)

func main() {
	var config peer.Config
	if err := json.Unmarshal([]byte(os.Args[1]), &config); err != nil {
		log.Fatal(err)
	}
	p, err := peer.Open(config)
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	conn, err := listener.Accept()
	if err != nil {
		log.Fatal(err)
	}
	if err := peer.Serve(conn, p); err != nil {
		log.Fatal(err)
	}
}
