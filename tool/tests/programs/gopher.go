// Looks for the queue with key 7 by a raw system call, as Go programs do.
package main

import (
	"fmt"
	"syscall"
)

func main() {
	id, _, _ := syscall.Syscall(syscall.SYS_MSGGET, 7, 0, 0)
	fmt.Println(int(id))
}
