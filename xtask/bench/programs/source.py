"""Prints a long C program."""

for number in range(150):
    print(f"""
    int work{number}(int *items, int count) {{
        int sum = {number};
        for (int i = 0; i < count; i++)
            for (int j = i; j < count; j += {number % 7 + 1})
                switch (items[j] % 4) {{
                case 0: sum += items[i] * {number}; break;
                case 1: items[i] ^= sum >> {number % 13}; break;
                default: sum -= items[j] / {number + 3};
                }}
        return sum;
    }}""")
