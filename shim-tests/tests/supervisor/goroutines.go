// Many goroutines block on one queue and one semaphore, while Go's runtime preempts with signals.
package main

import (
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"unsafe"
)

const (
	workers = 200
	rounds  = 10
	semUndo = 0x1000
)

type message struct{ kind, value int64 }

type operation struct{ number, change, flags int16 }

func check(result, _ uintptr, errno syscall.Errno) (uintptr, bool) {
	if errno != 0 && errno != syscall.EINTR {
		panic(errno)
	}
	return result, errno == 0
}

func exchange(call, queue uintptr, it *message, last uintptr) {
	for done := false; !done; {
		_, done = check(syscall.Syscall6(call, queue, uintptr(unsafe.Pointer(it)), 8, last, 0, 0))
	}
}

func change(set uintptr, amount int16) {
	it := operation{0, amount, semUndo}
	for done := false; !done; {
		_, done = check(syscall.Syscall(syscall.SYS_SEMOP, set, uintptr(unsafe.Pointer(&it)), 1))
	}
}

func main() {
	queue, _ := check(syscall.Syscall(syscall.SYS_MSGGET, 0, 0600, 0))
	set, _ := check(syscall.Syscall(syscall.SYS_SEMGET, 0, 1, 0600))
	segment, _ := check(syscall.Syscall(syscall.SYS_SHMGET, 0, 8, 0600))
	address, _ := check(syscall.Syscall(syscall.SYS_SHMAT, segment, 0, 0))
	total := (*int64)(unsafe.Pointer(address))
	change(set, 1)

	var group sync.WaitGroup
	for worker := int64(1); worker <= workers; worker++ {
		group.Add(1)
		go func(kind int64) {
			defer group.Done()
			for round := int64(1); round <= rounds; round++ {
				var it message
				exchange(syscall.SYS_MSGRCV, queue, &it, uintptr(kind))
				if it != (message{kind, round}) {
					panic(it)
				}
				change(set, -1)
				before := *total
				runtime.Gosched()
				*total = before + it.value
				change(set, 1)
			}
		}(worker)
	}
	for round := int64(1); round <= rounds; round++ {
		runtime.GC()
		for worker := int64(1); worker <= workers; worker++ {
			exchange(syscall.SYS_MSGSND, queue, &message{worker, round}, 0)
		}
	}
	group.Wait()
	fmt.Println(*total)
}
