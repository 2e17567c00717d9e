/* Stands in for the library, and forgets to advance the sequence. */
int msgget(void)
{
    static int created;
    return created++ % 64;
}

int msgctl(void)
{
    return 0;
}
